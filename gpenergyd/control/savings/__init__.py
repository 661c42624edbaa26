"""The experiment that tests, on the machine's own meter, whether parking and offlining save energy."""
