export * from './embedded.js';
export * from './sql.js';
