// One measured process: node load.mjs DATABASE drain|plain|changes. `drain` only has the driver read the documents.
const [database, mode] = process.argv.slice(2);
const url = process.env.MONGODB_URL;

let rows = 0;
if (mode === 'drain') {
  const { MongoClient } = await import('mongodb');
  const client = new MongoClient(url);
  for await (const _document of client.db(database).collection('things').find()) rows++;
  await client.close();
} else {
  const { duckdb, mongodb, pipeline } = await import('millrace');
  const options = { name: mode, destination: duckdb(`${mode}.duckdb`), memoryLimit: '512Mi', progress: false };
  const report = await pipeline(options).run(mongodb({ url, database, changes: mode === 'changes' }));
  rows = report.tables.things.rows;
}
const { user, system } = process.cpuUsage();
console.log(JSON.stringify({ rows, cpuSeconds: (user + system) / 1e6 }));
