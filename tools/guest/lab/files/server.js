require("http")
  .createServer((request, response) => response.end(JSON.stringify({ hello: request.url })))
  .listen(8002, "127.0.0.1");
