import { PipelineError, QUARANTINE_TABLE, type ConnectOptions, type StoredTable } from '@millrace/core';
import type { ExportFormat, ReadRecords, StepwiseTables } from '@millrace/connector';
import { embeddedQueries, storeStaging } from '@millrace/connector/stepwise/index';
import { listChildNames, removeFolder } from '@millrace/connector/stepwise/stores';
import { applyLoad, removeEarlier, type LoadStep } from './apply.js';
import { DatasetLayout, parseFolderName, type DatasetStore } from './layout.js';
import { prepareTable, type TableChange } from './prepare.js';
import { selectTableSql } from './read.js';
import { readLatestVersion, readVersions, type TableVersion } from './versions.js';

type FilesStep = LoadStep | { readonly drop: string };
type Queries = Pick<StepwiseTables<FilesStep>, 'query' | 'queryArrow'>;

const QUERY_TRIES = 5;

async function tableFolders({ store, layout }: DatasetStore): Promise<string[]> {
  return (await store.folders(layout.root)).filter(
    (folder) => !folder.startsWith('_mr_') || folder === QUARANTINE_TABLE,
  );
}

const versionIn = async (place: DatasetStore, folder: string): Promise<TableVersion | undefined> =>
  (await readVersions(place, `${place.layout.root}${folder}/`)).latest;

async function listTableNames(place: DatasetStore): Promise<string[]> {
  const names = await Promise.all(
    (await tableFolders(place)).map(
      async (folder) => parseFolderName(folder) ?? (await versionIn(place, folder))?.name,
    ),
  );
  return names.filter((name) => name !== undefined);
}

async function describe(place: DatasetStore, only?: readonly string[]): Promise<StoredTable[]> {
  const versions = await Promise.all(
    only
      ? [...new Set(only)].map((name) => readLatestVersion(place, name))
      : (await tableFolders(place)).map((folder) => versionIn(place, folder)),
  );
  return versions
    .filter((version) => version !== undefined)
    .map(({ name, columns }) => ({
      name,
      columns: columns.map((column) => {
        const type = column.types.at(-1)![1];
        return { name: column.name, ...(type === 'uuid' ? { type: 'text' as const } : type) };
      }),
    }));
}

async function listDatasets({ store }: DatasetStore): Promise<string[]> {
  const found: string[] = [];
  for (const name of (await store.folders('')).map(parseFolderName))
    if (name && (await store.folders(new DatasetLayout(name).journal)).length > 0) found.push(name);
  return found;
}

/** A replace deletes files that a query may be reading, but only after it has written its version. The query then starts again. */
async function undisturbed<Result>(
  place: DatasetStore,
  { settings }: ConnectOptions,
  records: ReadRecords,
  ask: (queries: Queries) => Promise<Result>,
): Promise<Result> {
  for (let tries = 1; tries <= QUERY_TRIES; tries++) {
    const used: TableVersion[] = [];
    const select = async (table: string, folder: string): Promise<string | undefined> => {
      const version = await readLatestVersion(place, table);
      if (version) used.push(version);
      return version && selectTableSql(place, version, folder);
    };
    const answer = ask(
      embeddedQueries({ settings, records, dataset: place.layout.dataset, names: () => listTableNames(place), select }),
    );
    await answer.catch(() => {});
    const now = await Promise.all(used.map(({ name }) => readLatestVersion(place, name)));
    if (used.every(({ since }, index) => now[index]?.since === since)) return answer;
  }
  throw new PipelineError(
    'QUERY_FAILED',
    `A table was replaced while the query read it, ${QUERY_TRIES} times in a row. Ask again between two loads.`,
  );
}

export function fileTables(
  place: DatasetStore,
  format: ExportFormat,
  options: ConnectOptions,
  records: ReadRecords,
): StepwiseTables<FilesStep> {
  const { store, layout } = place;
  const { pipeline, settings } = options;
  return {
    names: () => listTableNames(place),
    describe: (only) => describe(place, only),
    datasets: () => listDatasets(place),
    query: (sql, parameters) => undisturbed(place, options, records, (queries) => queries.query(sql, parameters)),
    queryArrow: (sql, parameters) =>
      undisturbed(place, options, records, (queries) => queries.queryArrow(sql, parameters)),
    async prepare(write, attempt) {
      const tables: TableChange[] = [];
      for (const table of write.tables) {
        const change = await prepareTable(place, write, table, format, { ...settings, ...write.fileLimits }, attempt);
        if (change) tables.push(change);
      }
      return tables.length > 0 ? [{ attemptId: attempt.id, loadId: attempt.load.loadId, pipeline, tables }] : [];
    },
    isIndependent: () => true,
    // One step, since one marker tells of all the tables.
    combine: (steps) =>
      steps.length > 1
        ? [{ ...steps[0]!, tables: steps.flatMap((step) => ('tables' in step ? step.tables : [])) }]
        : [...steps],
    prepareDrop: async (names) => names.map((drop) => ({ drop })),
    apply: (step, signal, fence) =>
      'drop' in step ? removeEarlier(place, step.drop, fence, signal) : applyLoad(place, step, fence, signal),
    attempts: () => listChildNames(store, layout.attempts),
    sweep: (attemptId) => removeFolder(store, `${layout.attempts}${attemptId}/`),
    staging: storeStaging(store, layout.staging, pipeline),
    close: async () => {},
  };
}
