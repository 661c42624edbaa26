require "webrick"

server = WEBrick::HTTPServer.new(BindAddress: "127.0.0.1", Port: 8104, AccessLog: [])
server.mount_proc("/") { |_request, response| response.body = "hello" }
server.start
