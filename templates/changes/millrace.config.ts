import { defineConfig, duckdb, secret } from 'millrace';
import { databaseChanges } from './source.js';

const SERVER_NEEDED = `This pipeline needs PostgreSQL 14 or later, with wal_level = logical, and a primary key on each table.
Its user must have REPLICATION and own the tables. Put the address in .env:

  DATABASE_URL=postgres://user:password@host/database`;

function findDatabaseUrl(): string {
  try {
    return secret('DATABASE_URL');
  } catch {
    throw new Error(SERVER_NEEDED);
  }
}

export default defineConfig({
  pipelines: {
    changes: {
      source: () => databaseChanges(findDatabaseUrl()),
      destination: duckdb('warehouse.duckdb'),
    },
  },
});
