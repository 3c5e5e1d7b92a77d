// Applies a recorded load: copies its staged files into the tables' folders, and then publishes them.
//
// Every file's name has the sequence number of its commit, and only files with a lower one are ever deleted. So
// applying a step again, however late, cannot harm a later load.
import { StaleStepError, type Fence } from '@millrace/connector';
import { findFile, listFiles } from '@millrace/connector/stepwise/stores';
import { PipelineError } from '@millrace/core';
import { forEachConcurrently, isUnfinished, type FileItem, type Store } from '@millrace/storage';
import { dataFileName, parseDataFileName, type DatasetLayout, type DatasetStore } from './layout.js';
import type { TableChange } from './prepare.js';
import { FORMAT_VERSION, nextVersion, parseVersionSequence, readLatestVersion, readVersions } from './versions.js';

export const PARALLEL_REQUESTS = 8;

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
  return change.files.map(([partitionFolder, rows, bytes, exportedPath], index) => ({
    stagedPath: exportedPath ?? layout.staged(step.attemptId, change.name, index),
    path: layout.table(change.name) + partitionFolder + dataFileName(sequence, step.loadId, index, change.format),
    rows,
    bytes,
  }));
}

/** Deletes files of a folder. A store takes "not found" for success, so only a listing proves that they are gone. */
export async function deleteFiles(
  store: Store,
  folder: string,
  files: readonly FileItem[],
  signal: AbortSignal,
): Promise<void> {
  if (files.length === 0) return;
  const names = new Set(files.map(({ name }) => name));
  await store.delete([...names], signal);
  const left = (await listFiles(store, folder, signal)).find(({ name }) => names.has(name));
  if (left) throw new PipelineError('DESTINATION_FAILED', `${left.url} is still there after it was deleted.`);
}

export const pickEarlierVersions = (files: readonly FileItem[], sequence: number): FileItem[] =>
  files.filter((file) => parseVersionSequence(file) < sequence);

/** Removes a table's files from before this commit, and what killed writes left. Files that others wrote stay. */
export async function removeEarlierFiles(
  { store, layout }: DatasetStore,
  table: string,
  fence: Fence,
  signal: AbortSignal,
): Promise<void> {
  const folder = layout.table(table);
  const files = await listFiles(store, folder, signal);
  // An unfinished file has no sequence, and may belong to a later load. And a load that was given up replaces nothing.
  await fence.check();
  // The versions go first, so that a query that overlaps a drop finds no table, and never a part of one.
  await deleteFiles(store, layout.versions(table), pickEarlierVersions(files, fence.sequence), signal);
  const earlier = files.filter(({ name }) => {
    const dataFile = parseDataFileName(name);
    return isUnfinished(name) || (dataFile !== undefined && dataFile.sequence < fence.sequence);
  });
  await deleteFiles(store, folder, earlier, signal);
}

/** Copies a staged file into its table's folder. If it is no longer staged, an earlier try must have copied it. */
async function copyIntoPlace(store: Store, { stagedPath, path, bytes }: DataFile, signal: AbortSignal): Promise<void> {
  try {
    await store.copy(stagedPath, path, signal);
  } catch (error) {
    if (await findFile(store, stagedPath, signal)) throw error;
    if ((await findFile(store, path, signal))?.size === bytes) return;
    throw new StaleStepError(`The staged file ${stagedPath} is no longer in ${store.location}.`);
  }
}

/** Writes the version that makes the copied files part of the table. Gives the version files that it found. */
async function publish(
  dataset: DatasetStore,
  change: TableChange,
  fence: Fence,
  signal: AbortSignal,
): Promise<FileItem[]> {
  const { store, layout } = dataset;
  const { name, replaces, isStored } = change;
  const { sequence } = fence;
  const { latest, files } = await readVersions(dataset, layout.table(name));
  // A table without a version is new, or else a later commit has dropped it and this step is late.
  if (!latest) await fence.check();
  if (!latest && isStored && !replaces) throw new StaleStepError(`The table "${name}" was dropped during the load.`);
  if (!latest || latest.sequence < sequence) {
    const version = nextVersion(replaces ? undefined : latest, change, sequence);
    await store.create(layout.version(name, sequence), JSON.stringify(version), signal);
  }
  return files;
}

/** Publishes every table before it removes what any replaces, since until then the load can be undone. */
async function publishAll(dataset: DatasetStore, step: LoadStep, fence: Fence, signal: AbortSignal): Promise<void> {
  const foundVersions = new Map<TableChange, FileItem[]>();
  await forEachConcurrently(step.tables, PARALLEL_REQUESTS, async (change) => {
    foundVersions.set(change, await publish(dataset, change, fence, signal));
  });
  await fence.check();
  await forEachConcurrently([...foundVersions], PARALLEL_REQUESTS, async ([{ name, replaces }, versions]) => {
    if (replaces && versions.length > 0) return removeEarlierFiles(dataset, name, fence, signal);
    const earlierNames = pickEarlierVersions(versions, fence.sequence).map((file) => file.name);
    return dataset.store.delete(earlierNames, signal);
  });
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
    await forEachConcurrently(files, PARALLEL_REQUESTS, (file) => copyIntoPlace(store, file, signal));
    await publishAll(dataset, step, fence, signal);
    await store.write(layout.marker(step.loadId), formatLoadMarker(layout, step, sequence), signal);
  } finally {
    const isLate = await fence.isDone().catch(() => false);
    if (isLate) await removeLateCopies(dataset, step, sequence);
  }
}
