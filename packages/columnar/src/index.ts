export * from './arrow-take.js';
export * from './column-buffer.js';
export * from './embedded.js';
export * from './garbage.js';
export * from './parquet/writer.js';
export * from './results/index.js';
export * from './sql.js';
export * from './temporal-sql.js';
