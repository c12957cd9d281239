// Stores each row with Postgres.js. Before version 4 it ignores `slot`, and makes a temporary one.
const fs = require("fs");
const postgres = require("postgres").default ?? require("postgres");

const rows = fs.openSync(`${process.env.WALSIM_DIR}/rows`, "a");
const sql = postgres({ publications: process.env.WALSIM_PUBLICATION, slot: process.env.WALSIM_SLOT });
process.on("beforeExit", () => process.exit(1));
sql.subscribe("*", (row) => {
  fs.writeSync(rows, `${JSON.stringify(row)}\n`);
  fs.fsyncSync(rows);
});
