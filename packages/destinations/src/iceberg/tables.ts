// What the stepwise journal needs of an Iceberg dataset: its tables, and a place for the journal itself.
import { PipelineError, type ConnectOptions, type StoredTable } from '@millrace/core';
import { forEachConcurrently } from '@millrace/storage';
import type { Journal, ReadRecords, StepwiseTables } from '@millrace/connector';
import { EmbeddedQueries } from '@millrace/connector/query/index';
import { Attempts } from './attempts.js';
import type { RestCatalog } from './catalog/catalog.js';
import type { Stores } from './catalog/table-files.js';
import { FORMAT_VERSION, getSchema } from './format/metadata.js';
import { toColumnType } from './format/types.js';
import { DatasetFolder } from './dataset-folder.js';
import { IcebergCompactor } from './maintenance/compactor.js';
import { JOURNAL_TABLE, Namespace, type IcebergTable } from './namespace.js';
import { IcebergQueryTable } from './read/query-table.js';
import { StepApplier } from './write/apply.js';
import { prepareColumnDrop } from './write/drop-columns.js';
import { IcebergExporter } from './write/exported-files.js';
import { prepare } from './write/prepare.js';
import { findRollbackObstacle, prepareRollback } from './write/rollback.js';
import { STEP_VERSION, type DropStep, type IcebergStep } from './write/step.js';

const DEFAULT_DATASET = 'default';
const PARALLEL_LOOKUPS = 8;

/** Loads those of the named tables that exist. Without names, it loads all tables. */
async function loadTables(namespace: Namespace, wanted?: readonly string[]): Promise<IcebergTable[]> {
  const names = wanted ? await namespace.findCatalogNames(wanted) : await namespace.listNames();
  const tables: (IcebergTable | undefined)[] = [];
  await forEachConcurrently(names, PARALLEL_LOOKUPS, async ([name, catalogName], index) => {
    tables[index] = await namespace.load(name, catalogName);
  });
  return tables.filter((table) => table !== undefined);
}

/** Takes the placeholders out of `names`. Only loading a table tells, so those that are not join `filled`. */
async function removePlaceholders(
  namespace: Namespace,
  names: Map<string, string>,
  filled: Set<string>,
): Promise<void> {
  const unknown = [...names].filter(([name]) => !filled.has(name));
  await forEachConcurrently(unknown, PARALLEL_LOOKUPS, async ([name, catalogName]) => {
    const table = await namespace.load(name, catalogName);
    if (table && !table.isPlaceholder) filled.add(name);
    else names.delete(name);
  });
}

async function describeTables(namespace: Namespace, wanted?: readonly string[]): Promise<StoredTable[]> {
  const tables = await loadTables(namespace, wanted);
  // Another engine's table may be of a format version that has types unknown to us, or no list of schemas.
  const readable = tables.filter(
    ({ metadata, isPlaceholder }) => metadata['format-version'] === FORMAT_VERSION && !isPlaceholder,
  );
  return readable.map(({ name, metadata }) => ({
    name,
    columns: getSchema(metadata).fields.map((field) => ({ name: field.name, ...toColumnType(field) })),
  }));
}

/** Lists the namespaces that Millrace has written to. */
async function listDatasets(catalog: RestCatalog): Promise<string[]> {
  const datasets: string[] = [];
  await forEachConcurrently(await catalog.namespaces(), PARALLEL_LOOKUPS, async (namespace) => {
    if (await catalog.load(namespace, JOURNAL_TABLE)) datasets.push(namespace);
  });
  return datasets.sort();
}

function toDropStep({ name, catalogName, metadata }: IcebergTable): DropStep {
  return { version: STEP_VERSION, kind: 'drop', name, catalogName, uuid: metadata['table-uuid'] };
}

export function openDataset(
  stores: Stores,
  options: ConnectOptions,
  records: ReadRecords,
): { journal: Journal; tables: StepwiseTables<IcebergStep> } {
  const { pipeline, dataset = DEFAULT_DATASET, settings } = options;
  if (dataset.split('.').includes(''))
    throw new PipelineError(
      'INVALID_OPTION',
      `"dataset" must be an Iceberg namespace, such as 'sales' or 'sales.europe', not '${dataset}'.`,
    );
  if (stores.catalog.isAws && /[.A-Z]/.test(dataset))
    throw new PipelineError(
      'INVALID_OPTION',
      `Glue and S3 Tables have namespaces of one level, in lower case. Set "dataset" to a name such as '${dataset.toLowerCase().replaceAll('.', '_')}'.`,
    );
  const namespace = new Namespace(stores, dataset);
  const datasetFolder = new DatasetFolder(namespace);
  const attempts = new Attempts(namespace, datasetFolder);
  const applier = new StepApplier(namespace, attempts, settings);
  const compactor = new IcebergCompactor(namespace, attempts, settings);
  // A query lists the tables before it selects from any, so the catalog's names are known by then.
  let catalogNames = new Map<string, string>();
  const filledTables = new Set<string>();
  const names = async (): Promise<string[]> => {
    const listed = await namespace.listNames();
    for (const name of filledTables) if (!listed.has(name)) filledTables.delete(name);
    if (namespace.usesPlaceholders) await removePlaceholders(namespace, listed, filledTables);
    catalogNames = listed;
    return [...catalogNames.keys()];
  };
  // Only a listing shows that a table is gone, so there is one unless all of these are found.
  const findNames = async (only: readonly string[]): Promise<string[]> => {
    const found = (await loadTables(namespace, only)).filter(({ isPlaceholder }) => !isPlaceholder);
    return found.length === only.length ? [...only] : names();
  };
  const openTable = async (name: string): Promise<IcebergQueryTable> => {
    const table = await namespace.load(name, catalogNames.get(name) ?? name);
    if (!table) throw new PipelineError('QUERY_FAILED', `The Iceberg table "${name}" was dropped just now.`);
    return new IcebergQueryTable(table);
  };
  const queries = new EmbeddedQueries(options, records);
  const tables: StepwiseTables<IcebergStep> = {
    ...queries.over({ name: dataset, listTables: names, openTable }),
    names: (only) => (only ? findNames(only) : names()),
    describe: (only) => describeTables(namespace, only),
    datasets: () => listDatasets(stores.catalog),
    findRollbackObstacle: async (wanted, rollback) =>
      findRollbackObstacle(await loadTables(namespace, wanted), rollback),
    async prepare(write, attempt) {
      if (write.rollback) {
        const wanted = write.tables.map(({ name }) => name);
        return prepareRollback(await loadTables(namespace, wanted), write.rollback, attempt);
      }
      await queries.makeRoomForLoad();
      await datasetFolder.ensureTable();
      const steps = await prepare(namespace, attempts, { ...settings, ...write.fileLimits }, write, attempt);
      const announced = write.tables.map(({ name }) => name);
      const withSteps = steps.map(({ name }) => name);
      attempts.markPrepared(attempt.id, announced, withSteps);
      compactor.noteLoad(steps, write.fileLimits);
      return steps;
    },
    prepareDrop: async (wanted) => (await loadTables(namespace, wanted)).map(toDropStep),
    async prepareColumnDrop(dropped, attemptId, signal) {
      const names = dropped.map(({ name }) => name);
      const loaded = await loadTables(namespace, names);
      const steps = await prepareColumnDrop(loaded, dropped, attempts, { attemptId, settings, signal });
      attempts.markPrepared(
        attemptId,
        names,
        steps.map(({ name }) => name),
      );
      return steps;
    },
    apply(step, signal, fence) {
      if (step.kind === 'drop') filledTables.delete(step.name);
      return applier.apply(step, signal, fence);
    },
    undo(step, context) {
      filledTables.delete(step.name);
      return applier.undo(step, context);
    },
    compactor,
    exporter: new IcebergExporter(namespace, datasetFolder, attempts, settings),
    attempts: () => attempts.list(),
    sweep: (id) => attempts.sweep(id),
    staging: datasetFolder.staging(pipeline),
    close: () => queries.close(),
  };
  return { journal: datasetFolder.journal(), tables };
}
