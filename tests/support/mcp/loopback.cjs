// server-everything listens on every interface. This keeps it to a free loopback port, noted in the file "port".
const { writeFileSync } = require("node:fs");
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => writeFileSync("port", `${this.address().port}\n`));
};
