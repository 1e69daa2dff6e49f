// promptfoo reports to its makers even that its telemetry is off, so it may only connect to this machine.
import net from "node:net";

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...given) {
  const [first, second] = given.flat();
  const host = typeof first === "object" ? first.host : second;
  if (host === "127.0.0.1") return connect.apply(this, given);
  process.nextTick(() => this.destroy(new Error(`the tests allow no connection to ${host}`)));
  return this;
};
