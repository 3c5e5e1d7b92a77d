import { duckdb, pipeline, secret } from 'millrace';
import { databaseChanges } from './source.js';

const SERVER_NEEDED = `This pipeline needs PostgreSQL 14 or later, with wal_level = logical, and a primary key on each table.
Its user must have REPLICATION and own the tables. Put the address in .env:

  DATABASE_URL=postgres://user:password@host/database`;

function findDatabaseUrl(): string {
  try {
    return secret('DATABASE_URL');
  } catch {
    console.error(SERVER_NEEDED);
    process.exit(1);
  }
}

const changes = databaseChanges(findDatabaseUrl());
const warehouse = pipeline({ name: 'changes', destination: duckdb('warehouse.duckdb') });

// A wrong address stops this first run, where follow() would keep trying.
await warehouse.run(changes);

warehouse.events$.subscribe((event) => {
  if (event.type !== 'committed') return;
  for (const [table, { rows }] of Object.entries(event.tables)) console.log(`${table}: ${rows} new or changed`);
});
console.log('Following the changes. Press Ctrl-C to stop.');
await warehouse.follow(changes, { every: '5s' });
