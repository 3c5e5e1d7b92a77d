// One load of CSV files, as a user would write it and with no setting changed. Millrace prints the seconds of run().
//
//   node bench/files/load.mjs duckdb|serial|parallel BUCKET_URL OUT.duckdb [CREDENTIALS_JSON]
const [side, bucketUrl, out, credentials] = process.argv.slice(2);

if (side === 'duckdb') {
  const { DuckDBInstance } = await import('@duckdb/node-api');
  const instance = await DuckDBInstance.create(out);
  const connection = await instance.connect();
  await connection.run('CREATE TABLE readings AS FROM read_csv($1)', [`${bucketUrl}/*.csv`]);
  connection.closeSync();
  instance.closeSync();
} else {
  const { duckdb, filesystem, pipeline, readCsv } = await import('millrace');
  const rows = filesystem({ bucketUrl, fileGlob: '*.csv', credentials: credentials && JSON.parse(credentials) }).pipe(
    readCsv(),
  );
  const started = performance.now();
  await pipeline({ name: 'bench', destination: duckdb(out) }).run(side === 'parallel' ? rows.parallelize() : rows, {
    table: 'readings',
  });
  console.log((performance.now() - started) / 1000);
}
