export { exportFiles, ofQuery } from './export-files.js';
export type { Exportable, ExportedFile, ExportFormat, ExportOptions } from './types.js';
