// Applies a recorded load: copies its staged files into the tables' folders, and then publishes them.
//
// Every file's name has the sequence number of its commit, and only files with a lower one are ever deleted. So
// applying a step again, however late, cannot harm a later load.
import type { Fence } from '@millrace/connector';
import { listFiles } from '@millrace/connector/stepwise/stores';
import { forEachConcurrently, isUnfinished, type FileItem, type Store } from '@millrace/storage';
import { dataFileName, parseDataFileName, type DatasetLayout, type DatasetStore } from './layout.js';
import type { TableChange } from './prepare.js';
import { FORMAT_VERSION, nextVersion, parseVersionSequence, readLatestVersion, readVersions } from './versions.js';

const PARALLEL_REQUESTS = 8;

/** A load as the journal stores it. The property names are a stored format. */
export interface LoadStep {
  readonly attemptId: string;
  readonly loadId: string;
  readonly pipeline: string;
  readonly tables: readonly TableChange[];
}

interface DataFile {
  readonly stagedPath: string;
  readonly path: string;
  readonly rows: number;
  readonly bytes: number;
}

function listDataFiles(layout: DatasetLayout, step: LoadStep, change: TableChange, sequence: number): DataFile[] {
  return change.files.map(([partitionFolder, rows, bytes], index) => ({
    stagedPath: layout.staged(step.attemptId, change.name, index),
    path: layout.table(change.name) + partitionFolder + dataFileName(sequence, step.loadId, index, change.format),
    rows,
    bytes,
  }));
}

function deleteFiles(store: Store, files: readonly FileItem[], signal: AbortSignal): Promise<void> {
  const names = files.map(({ name }) => name);
  return store.delete(names, signal);
}

const pickEarlierVersions = (files: readonly FileItem[], sequence: number): FileItem[] =>
  files.filter((file) => parseVersionSequence(file) < sequence);

/** Removes a table's files from before this commit, and what killed writes left. Files that others wrote stay. */
export async function removeEarlierFiles(
  { store, layout }: DatasetStore,
  table: string,
  fence: Fence,
  signal: AbortSignal,
): Promise<void> {
  const files = await listFiles(store, layout.table(table), signal);
  const unfinished = files.filter(({ name }) => isUnfinished(name));
  // An unfinished file has no sequence, and may belong to a later load if this step is late.
  if (unfinished.length > 0) await fence.check();
  // The versions go first, so that a query that overlaps a drop finds no table, and never a part of one.
  await deleteFiles(store, pickEarlierVersions(files, fence.sequence), signal);
  const earlier = files.filter(({ name }) => {
    const dataFile = parseDataFileName(name);
    return dataFile !== undefined && dataFile.sequence < fence.sequence;
  });
  await deleteFiles(store, [...earlier, ...unfinished], signal);
}

/** Writes the version that makes the copied files part of the table, and then removes what they replace. */
async function publish(dataset: DatasetStore, change: TableChange, fence: Fence, signal: AbortSignal): Promise<void> {
  const { store, layout } = dataset;
  const { name, replaces } = change;
  const { sequence } = fence;
  const { latest, files } = await readVersions(dataset, layout.table(name));
  // A table without a version is new, or else a later commit has dropped it and this step is late.
  if (!latest) await fence.check();
  if (!latest || latest.sequence < sequence) {
    const version = nextVersion(replaces ? undefined : latest, change, sequence);
    await store.create(layout.version(name, sequence), JSON.stringify(version), signal);
  }
  if (replaces && latest) await removeEarlierFiles(dataset, name, fence, signal);
  else await deleteFiles(store, pickEarlierVersions(files, sequence), signal);
}

/** A process that applies a step late may copy back files that a later load had replaced or dropped. */
async function removeLateCopies(dataset: DatasetStore, step: LoadStep, sequence: number): Promise<void> {
  for (const change of step.tables) {
    const latest = await readLatestVersion(dataset, change.name);
    if (latest && latest.since <= sequence) continue;
    const files = listDataFiles(dataset.layout, step, change, sequence);
    await dataset.store.delete(files.map(({ path }) => path));
  }
}

/** The marker tells other tools that a load is complete, and which files it has. */
function formatLoadMarker(layout: DatasetLayout, step: LoadStep, sequence: number): string {
  const tables = step.tables.map((change) => ({
    name: change.name,
    replaces: change.replaces,
    files: listDataFiles(layout, step, change, sequence).map(({ path, rows, bytes }) => ({
      path: path.slice(layout.root.length),
      rows,
      bytes,
    })),
  }));
  const marker = { formatVersion: FORMAT_VERSION, loadId: step.loadId, sequence, pipeline: step.pipeline, tables };
  return `${JSON.stringify(marker, undefined, 2)}\n`;
}

export async function applyLoad(
  dataset: DatasetStore,
  step: LoadStep,
  fence: Fence,
  signal: AbortSignal,
): Promise<void> {
  const { store, layout } = dataset;
  const { sequence } = fence;
  const files = step.tables.flatMap((change) => listDataFiles(layout, step, change, sequence));
  try {
    await forEachConcurrently(files, PARALLEL_REQUESTS, (file) => store.copy(file.stagedPath, file.path, signal));
    await forEachConcurrently(step.tables, PARALLEL_REQUESTS, (change) => publish(dataset, change, fence, signal));
    await store.write(layout.marker(step.loadId), formatLoadMarker(layout, step, sequence), signal);
  } finally {
    const isLate = await fence.isDone().catch(() => false);
    if (isLate) await removeLateCopies(dataset, step, sequence);
  }
}
