// The pipeline's process: `load.mjs URL` runs once into DuckDB, and `load.mjs URL DESTINATION_URL` follows into Postgres.
import { duckdb, pipeline, postgres, sqlDatabase } from 'millrace';

const [url, destinationUrl] = process.argv.slice(2);
const source = sqlDatabase({ url, changes: { slot: 'bench' } });
const options = { name: 'bench', dataset: 'copy', memoryLimit: '512Mi', workDir: 'work', progress: false };

if (destinationUrl)
  await pipeline({ ...options, destination: postgres(destinationUrl) }).follow(source, { every: '1s' });
else await pipeline({ ...options, destination: duckdb('out.duckdb') }).run(source);
