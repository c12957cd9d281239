// Stores each message with pg-logical-replication, which then confirms it. Heartbeats are left to its caller.
const fs = require("fs");
const { LogicalReplicationService, PgoutputPlugin } = require("pg-logical-replication");

const rows = fs.openSync(`${process.env.WALSIM_DIR}/rows`, "a");
const service = new LogicalReplicationService({});
const fail = (error) => {
  console.error(String(error));
  process.exit(1);
};
service.on("data", (_, message) => {
  if (message.new) fs.writeSync(rows, `${JSON.stringify(message.new)}\n`);
  if (message.tag === "commit") fs.fsyncSync(rows);
});
service.on("heartbeat", (position) => service.acknowledge(position));
service.on("error", fail);
const plugin = new PgoutputPlugin({ protoVersion: 1, publicationNames: [process.env.WALSIM_PUBLICATION] });
service.subscribe(plugin, process.env.WALSIM_SLOT).then(() => fail("the stream ended"), fail);
