// Prints, as JSON, the rows in all of a workload's tables, and their counts and sums as one comparable string.
import { DuckDBInstance } from '@duckdb/node-api';
import { QUERIES } from './checks.mjs';

const [workload, side, database] = process.argv.slice(2);
const instance = await DuckDBInstance.create(database, { access_mode: 'READ_ONLY' });
const connection = await instance.connect();
const tables = [];
for (const sql of QUERIES[workload][side]) tables.push((await connection.runAndReadAll(sql)).getRows()[0]);
connection.closeSync();
instance.closeSync();

const rows = tables.reduce((sum, [count]) => sum + Number(count), 0);
console.log(JSON.stringify({ rows, sums: tables.map((row) => row.join(' ')).join('; ') }));
