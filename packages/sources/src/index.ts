export type { FileItem } from '@millrace/storage';
export * from './csv/index.js';
export { filesystem, type FilesystemOptions } from './filesystem.js';
export { readJson, readJsonl, type JsonOptions } from './json/index.js';
export { readParquet, type ParquetOptions } from './parquet/index.js';
export type { ReaderOptions } from './reader-options.js';
