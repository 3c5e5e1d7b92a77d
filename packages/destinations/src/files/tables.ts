// What the stepwise journal needs of a dataset of files: to list, query, write and drop its tables.
import {
  PipelineError,
  QUARANTINE_TABLE,
  type ConnectOptions,
  type QueryRunner,
  type StoredTable,
} from '@millrace/core';
import type { ExportFormat, ReadRecords, StepwiseTables } from '@millrace/connector';
import { EmbeddedQueries } from '@millrace/connector/query/index';
import { storeStaging } from '@millrace/connector/stepwise/index';
import { listChildNames, removeFolder } from '@millrace/connector/stepwise/stores';
import { applyLoad, removeEarlierFiles, type LoadStep } from './apply.js';
import { createExporter } from './exported-files.js';
import { DatasetLayout, parseFolderName, type DatasetStore } from './layout.js';
import { prepareTable, type TableChange } from './prepare.js';
import { undoLoad } from './undo.js';
import { FilesQueryTable } from './read.js';
import { readLatestVersion, readVersions, type TableVersion } from './versions.js';

type FilesStep = LoadStep | { readonly drop: string };

const MAX_QUERY_TRIES = 5;

async function listTableFolders({ store, layout }: DatasetStore): Promise<string[]> {
  const folders = await store.folders(layout.root);
  return folders.filter((folder) => !folder.startsWith('_mr_') || folder === QUARANTINE_TABLE);
}

async function readVersionInFolder(dataset: DatasetStore, folder: string): Promise<TableVersion | undefined> {
  const { latest } = await readVersions(dataset, `${dataset.layout.root}${folder}/`);
  return latest;
}

/** If a folder's name was shortened, only the table's version has the full name. */
async function findTableName(dataset: DatasetStore, folder: string): Promise<string | undefined> {
  return parseFolderName(folder) ?? (await readVersionInFolder(dataset, folder))?.name;
}

async function listTableNames(dataset: DatasetStore): Promise<string[]> {
  const folders = await listTableFolders(dataset);
  const names = await Promise.all(folders.map((folder) => findTableName(dataset, folder)));
  return names.filter((name) => name !== undefined);
}

/** Only a listing shows that a table is gone, so there is one unless all of these are found. */
async function findTableNames(dataset: DatasetStore, only: readonly string[]): Promise<string[]> {
  const versions = await Promise.all(only.map((name) => readLatestVersion(dataset, name)));
  return versions.includes(undefined) ? listTableNames(dataset) : [...only];
}

function describeVersion(version: TableVersion): StoredTable {
  const columns = version.columns.map(({ name, types }) => {
    const [, type] = types.at(-1)!;
    return type === 'uuid' ? { name, type: 'text' as const } : { name, ...type };
  });
  return { name: version.name, columns };
}

async function describeTables(dataset: DatasetStore, only?: readonly string[]): Promise<StoredTable[]> {
  const reads = only
    ? [...new Set(only)].map((name) => readLatestVersion(dataset, name))
    : (await listTableFolders(dataset)).map((folder) => readVersionInFolder(dataset, folder));
  const versions = await Promise.all(reads);
  return versions.filter((version) => version !== undefined).map(describeVersion);
}

/** Lists the folders of the store that have a journal. */
async function listDatasets({ store }: DatasetStore): Promise<string[]> {
  const datasets: string[] = [];
  for (const folder of await store.folders('')) {
    const name = parseFolderName(folder);
    if (!name) continue;
    const journalFolders = await store.folders(new DatasetLayout(name).journal);
    if (journalFolders.length > 0) datasets.push(name);
  }
  return datasets;
}

/**
 * Runs a query, and runs it again if one of its tables was replaced meanwhile. A replace deletes files that the query
 * may be reading, but only after it has written its version, so the versions tell.
 */
async function queryUntilStable<Result>(
  dataset: DatasetStore,
  embedded: EmbeddedQueries,
  run: (queries: Required<QueryRunner>) => Promise<Result>,
  maxTries: number = MAX_QUERY_TRIES,
): Promise<Result> {
  const listTables = (): Promise<string[]> => listTableNames(dataset);
  for (let tries = 1; tries <= maxTries; tries++) {
    const versionsRead: TableVersion[] = [];
    const openTable = async (table: string): Promise<FilesQueryTable | undefined> => {
      const version = await readLatestVersion(dataset, table);
      if (!version) return undefined;
      versionsRead.push(version);
      return new FilesQueryTable(dataset, version);
    };
    const result = run(embedded.over({ name: dataset.layout.dataset, listTables, openTable }));
    // A failure counts only if no table was replaced, and then `result` is returned with it.
    await Promise.allSettled([result]);
    const versionsNow = await Promise.all(versionsRead.map(({ name }) => readLatestVersion(dataset, name)));
    if (versionsRead.every(({ since }, index) => versionsNow[index]?.since === since)) return result;
  }
  throw new PipelineError(
    'QUERY_FAILED',
    'A table was replaced each time that the query read it. Ask again between two loads.',
  );
}

/** A load becomes one step, since one marker lists all its tables. */
function combineSteps(steps: readonly FilesStep[]): FilesStep[] {
  const [first] = steps;
  if (!first || steps.length === 1) return [...steps];
  return [{ ...first, tables: steps.flatMap((step) => ('tables' in step ? step.tables : [])) }];
}

export function openFileTables(
  dataset: DatasetStore,
  format: ExportFormat,
  options: ConnectOptions,
  records: ReadRecords,
): StepwiseTables<FilesStep> {
  const { store, layout } = dataset;
  const { pipeline, settings } = options;
  const embedded = new EmbeddedQueries(options, records);
  return {
    names: (only) => (only ? findTableNames(dataset, only) : listTableNames(dataset)),
    describe: (only) => describeTables(dataset, only),
    datasets: () => listDatasets(dataset),
    query: (sql, parameters) => queryUntilStable(dataset, embedded, (queries) => queries.query(sql, parameters)),
    queryArrow: (sql, parameters) =>
      queryUntilStable(dataset, embedded, (queries) => queries.queryArrow(sql, parameters)),
    // Pages that were handed over cannot be taken back, so this is tried only once.
    queryInPages: (...request) => queryUntilStable(dataset, embedded, (queries) => queries.queryInPages(...request), 1),
    async prepare(write, attempt) {
      await embedded.makeRoomForLoad();
      const tables: TableChange[] = [];
      const writeSettings = { ...settings, ...write.fileLimits };
      for (const table of write.tables) {
        const change = await prepareTable(dataset, write, table, format, writeSettings, attempt);
        if (change) tables.push(change);
      }
      return tables.length > 0 ? [{ attemptId: attempt.id, loadId: attempt.load.loadId, pipeline, tables }] : [];
    },
    isIndependent: () => true,
    combine: combineSteps,
    exporter: createExporter(dataset, format, settings),
    prepareDrop: async (names) => names.map((drop) => ({ drop })),
    apply: (step, signal, fence) =>
      'drop' in step ? removeEarlierFiles(dataset, step.drop, fence, signal) : applyLoad(dataset, step, fence, signal),
    undo: async (step, context) => ('tables' in step ? undoLoad(dataset, step, context) : undefined),
    attempts: () => listChildNames(store, layout.attempts),
    sweep: (attemptId) => removeFolder(store, `${layout.attempts}${attemptId}/`),
    staging: storeStaging(store, layout.staging, pipeline),
    close: () => embedded.close(),
  };
}
