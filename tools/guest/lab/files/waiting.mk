# A long build, each of whose steps waits for a line in the pipe JOB and then runs nproc.
all: $(shell seq 100)
%:: ; @read line <$(JOB)
	@nproc
waiting.mk: ;
