<?php echo json_encode(["hello" => md5(random_bytes(64))]);
