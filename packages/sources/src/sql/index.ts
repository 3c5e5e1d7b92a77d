export type { SqlDatabaseOptions, SqlReadOptions, SqlTableOptions, SqlDatabaseTableOptions } from './options.js';
export { sqlDatabase, type SqlDatabase } from './sql-database.js';
export { sqlTable } from './sql-table.js';
