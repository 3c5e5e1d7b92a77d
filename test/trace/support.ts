import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

/** Of the only pipeline in a working folder. */
export const traceFolder = (workDir: string) => join(workDir, readdirSync(workDir)[0]!, 'traces');

export const traceFiles = (workDir: string) =>
  readdirSync(traceFolder(workDir))
    .sort()
    .map((name) => join(traceFolder(workDir), name));

export const lastTrace = (workDir: string) => JSON.parse(readFileSync(traceFiles(workDir).at(-1)!, 'utf8'));

export const rowsOf = <Row>(length: number, row: (index: number) => Row) =>
  Array.from({ length }, (_, index) => row(index));
