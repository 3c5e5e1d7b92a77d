export { duckdb } from './duckdb/index.js';
