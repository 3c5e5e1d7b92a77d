export * from './embedded.js';
export * from './sql.js';
export * from './temporal-sql.js';
