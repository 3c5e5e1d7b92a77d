export type {
  SqlDatabaseOptions,
  SqlReadOptions,
  SqlTableOptions,
  TableOptions as SqlDatabaseTableOptions,
} from './options.js';
export { sqlDatabase, type SqlDatabase } from './sql-database.js';
export { sqlTable } from './sql-table.js';
