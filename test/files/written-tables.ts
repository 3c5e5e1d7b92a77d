// Small tables, written on one line, that are read both as CSV files and as sheets.
import { filesystem, readCsv, readExcel } from 'millrace';
import { buildSheet } from '../excel/workbook.js';
import { memoryProject } from '../support/project.js';

/** A table is written with spaces between its rows. */
const toCsv = (table: string) => `${table.split(' ').join('\n').replaceAll('_', ' ')}\n`;
const toCell = (text: string) => (text === '' ? null : Number.isNaN(Number(text)) ? text : Number(text));
const toSheet = (table: string) =>
  buildSheet(
    toCsv(table)
      .trimEnd()
      .split('\n')
      .map((line) => line.split(',').map(toCell)),
  );

export const READERS = [
  ['CSV', readCsv, toCsv],
  ['a sheet', readExcel, toSheet],
] as const;

export const body = (table: string) => table.slice(table.indexOf(' ') + 1);

export function useTables(reader: any, encode: (table: string) => string | Uint8Array) {
  function start(tables: string[]) {
    const project = memoryProject();
    for (const [index, table] of tables.entries()) project.write(`${index}`, encode(table));
    return { ...project, rows: (options = {}) => filesystem({ bucketUrl: project.data }).pipe(reader(options)) };
  }
  const print = (rows: object[]) => rows.map((row) => Object.values(row).join(',').replaceAll(' ', '_')).join(' ');
  async function read(table: string, options = {}) {
    const rows: object[] = [];
    for await (const page of start([table]).rows(options)) rows.push(...(page as object[]));
    return print(rows);
  }
  return { start, read };
}
