import { filesystem, readExcel, type ExcelOptions, type PipelineOptions } from 'millrace';
import { expect } from 'vitest';
import { memoryProject } from '../support/project.js';
import { readTables, rowsIn } from '../support/tables.js';

type Files = Uint8Array | Record<string, Uint8Array | string>;

export function folderWith(files: Files, settings?: Partial<PipelineOptions>) {
  const project = memoryProject(settings);
  for (const [name, content] of Object.entries(files instanceof Uint8Array ? { 'a.xlsx': files } : files))
    project.write(name, content);
  return {
    ...project,
    flowOf: (options?: ExcelOptions, fileGlob = '*') =>
      filesystem({ bucketUrl: project.data, fileGlob }).pipe(readExcel(options)),
  };
}

/** Loads the files into the table `t`. */
export async function load(
  files: Files,
  options?: ExcelOptions,
  resource: object = {},
  settings?: Partial<PipelineOptions>,
) {
  const { pipe, flowOf } = folderWith(files, settings);
  const report = await pipe.run(flowOf(options), { table: 't', ...resource });
  return {
    pipe,
    types: (await readTables(pipe)).t!.columns,
    rows: await rowsIn(pipe, 't'),
    warnings: report.warnings.map(({ message }) => message),
  };
}

export const loadFailure = (...args: Parameters<typeof load>) =>
  load(...args).then(
    () => expect.unreachable(),
    (error) => error,
  );

/** The rows that user code sees. */
export async function read(files: Files, options?: ExcelOptions) {
  const rows: any[] = [];
  for await (const page of folderWith(files).flowOf(options)) rows.push(...page);
  return rows;
}
