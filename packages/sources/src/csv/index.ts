export type { CsvOptions } from './options.js';
export { readCsv } from './read-csv.js';
