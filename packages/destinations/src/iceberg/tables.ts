import { PipelineError, type ConnectOptions, type StoredTable } from '@millrace/core';
import { forEachConcurrently } from '@millrace/storage';
import type { Journal, ReadRecords, StepwiseTables } from '@millrace/connector';
import { embeddedQueries } from '@millrace/connector/stepwise/index';
import { Attempts } from './attempts.js';
import type { Catalog } from './catalog/catalog.js';
import type { Stores } from './catalog/table-files.js';
import { FORMAT_VERSION, getSchema } from './format/metadata.js';
import { toColumnType } from './format/types.js';
import { DatasetFolder } from './dataset-folder.js';
import { JOURNAL_TABLE, Namespace, type IcebergTable } from './namespace.js';
import { selectAll } from './read/select.js';
import { StepApplier } from './write/apply.js';
import { prepare } from './write/prepare.js';
import { STEP_VERSION, type IcebergStep } from './write/step.js';

const DEFAULT_DATASET = 'default';
const LOOKUPS_AT_ONCE = 8;

/** Those of the named tables that exist, or else all. */
async function loadTables(namespace: Namespace, wanted?: readonly string[]): Promise<IcebergTable[]> {
  const names = [...(await (wanted ? namespace.lookupNames(wanted) : namespace.names()))];
  const tables: (IcebergTable | undefined)[] = [];
  await forEachConcurrently(
    names,
    LOOKUPS_AT_ONCE,
    async ([name, catalogName], index) => (tables[index] = await namespace.load(name, catalogName)),
  );
  return tables.filter((table) => table !== undefined);
}

/** Another engine's table may be of a format version that has types unknown to us, or no list of schemas. */
function described({ name, metadata }: IcebergTable): StoredTable[] {
  return metadata['format-version'] === FORMAT_VERSION
    ? [{ name, columns: getSchema(metadata).fields.map((field) => ({ name: field.name, ...toColumnType(field) })) }]
    : [];
}

async function datasetsIn(catalog: Catalog): Promise<string[]> {
  const found: string[] = [];
  await forEachConcurrently(
    await catalog.namespaces(),
    LOOKUPS_AT_ONCE,
    async (dataset) => (await catalog.load(dataset, JOURNAL_TABLE)) && found.push(dataset),
  );
  return found.sort();
}

export function openDataset(
  stores: Stores,
  { pipeline, dataset = DEFAULT_DATASET, settings }: ConnectOptions,
  records: ReadRecords,
): { journal: Journal; tables: StepwiseTables<IcebergStep> } {
  if (dataset.split('.').includes(''))
    throw new PipelineError(
      'INVALID_OPTION',
      `"dataset" must be an Iceberg namespace, such as 'sales' or 'sales.europe', not '${dataset}'.`,
    );
  const namespace = new Namespace(stores, dataset);
  const home = new DatasetFolder(namespace);
  const attempts = new Attempts(namespace, home);
  const applier = new StepApplier(namespace, attempts, settings);
  let listed = new Map<string, string>();
  const names = async (): Promise<string[]> => [...(listed = await namespace.names()).keys()];
  const select = async (name: string, folder: string): Promise<string> => {
    const table = await namespace.load(name, listed.get(name) ?? name);
    if (!table) throw new PipelineError('QUERY_FAILED', `The Iceberg table "${name}" was dropped just now.`);
    return selectAll(table, folder);
  };
  const tables: StepwiseTables<IcebergStep> = {
    ...embeddedQueries({ settings, records, dataset, names, select }),
    names,
    describe: async (only) => (await loadTables(namespace, only)).flatMap(described),
    datasets: () => datasetsIn(stores.catalog),
    async prepare(write, attempt) {
      await home.ensure();
      const steps = await prepare(namespace, attempts, { ...settings, ...write.fileLimits }, write, attempt);
      attempts.prepared(
        attempt.id,
        write.tables.map(({ name }) => name),
        steps.map(({ name }) => name),
      );
      return steps;
    },
    async prepareDrop(wanted) {
      return (await loadTables(namespace, wanted)).map(({ name, catalogName, metadata }) => ({
        version: STEP_VERSION,
        kind: 'drop',
        name,
        catalogName,
        uuid: metadata['table-uuid'],
      }));
    },
    apply: (step, signal, fence) => applier.apply(step, signal, fence),
    attempts: () => attempts.list(),
    sweep: (id) => attempts.sweep(id),
    staging: home.staging(pipeline),
    close: async () => {},
  };
  return { journal: home.journal(), tables };
}
