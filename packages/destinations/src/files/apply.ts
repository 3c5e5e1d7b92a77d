// Every file carries the sequence of its commit, and only files of a lower one are ever deleted. So applying a step
// again, however late, cannot harm a later load.
import { forEachConcurrently, isUnfinished } from '@millrace/storage';
import type { Fence } from '@millrace/connector';
import { listFiles } from '@millrace/connector/stepwise/stores';
import { dataFileName, parseDataFileName, type DatasetStore } from './layout.js';
import type { TableChange } from './prepare.js';
import { FORMAT_VERSION, readVersions, parseVersionSequence, nextVersion } from './versions.js';

const REQUESTS_AT_ONCE = 8;

export interface LoadStep {
  readonly attemptId: string;
  readonly loadId: string;
  readonly pipeline: string;
  readonly tables: readonly TableChange[];
}

function listDataPaths(
  { layout }: DatasetStore,
  { loadId }: LoadStep,
  { name, files, format }: TableChange,
  sequence: number,
): string[] {
  return files.map(([folder], index) => layout.table(name) + folder + dataFileName(sequence, loadId, index, format));
}

/** Removes a table's files from before this commit, and what killed writes left. Files that Millrace did not write stay. */
export async function removeEarlier(
  { store, layout }: DatasetStore,
  table: string,
  fence: Fence,
  signal: AbortSignal,
): Promise<void> {
  const files = await listFiles(store, layout.table(table), signal);
  const debris = files.filter(({ name }) => isUnfinished(name));
  if (debris.length > 0) await fence.check();
  // First, so that a query that overlaps a drop finds no table, and never a part of one.
  await store.delete(
    files.filter((file) => parseVersionSequence(file) < fence.sequence).map(({ name }) => name),
    signal,
  );
  const earlier = files.filter(({ name }) => (parseDataFileName(name)?.sequence ?? Infinity) < fence.sequence);
  await store.delete(
    [...earlier, ...debris].map(({ name }) => name),
    signal,
  );
}

/** Makes the files that are in place part of the table, and then removes what they replace. */
async function publish(place: DatasetStore, change: TableChange, fence: Fence, signal: AbortSignal): Promise<void> {
  const { store, layout } = place;
  const { name, replaces, columns, lineBytes } = change;
  const { sequence } = fence;
  const { latest, files } = await readVersions(place, layout.table(name));
  if (!latest) await fence.check();
  if (!latest || latest.sequence < sequence) {
    await store.create(
      layout.version(name, sequence),
      JSON.stringify(nextVersion(replaces ? undefined : latest, name, columns, lineBytes, sequence)),
      signal,
    );
  }
  if (replaces && latest) await removeEarlier(place, name, fence, signal);
  else
    await store.delete(
      files.filter((file) => parseVersionSequence(file) < sequence).map((file) => file.name),
      signal,
    );
}

/** A process that woke late may have put back files that a later load had replaced or dropped. */
async function takeBack(place: DatasetStore, step: LoadStep, sequence: number): Promise<void> {
  for (const change of step.tables) {
    const { latest } = await readVersions(place, place.layout.table(change.name));
    if (!latest || latest.since > sequence) await place.store.delete(listDataPaths(place, step, change, sequence));
  }
}

function formatLoadMarker(place: DatasetStore, step: LoadStep, sequence: number): string {
  const tables = step.tables.map((change) => {
    const paths = listDataPaths(place, step, change, sequence);
    const files = change.files.map(([, rows, bytes], index) => ({
      path: paths[index]!.slice(place.layout.root.length),
      rows,
      bytes,
    }));
    return { name: change.name, replaces: change.replaces, files };
  });
  return `${JSON.stringify({ formatVersion: FORMAT_VERSION, loadId: step.loadId, sequence, pipeline: step.pipeline, tables }, undefined, 2)}\n`;
}

export async function applyLoad(place: DatasetStore, step: LoadStep, fence: Fence, signal: AbortSignal): Promise<void> {
  const { store, layout } = place;
  const { sequence } = fence;
  const copies = step.tables.flatMap((change) =>
    listDataPaths(place, step, change, sequence).map(
      (to, index) => [layout.staged(step.attemptId, change.name, index), to] as const,
    ),
  );
  try {
    await forEachConcurrently(copies, REQUESTS_AT_ONCE, ([from, to]) => store.copy(from, to, signal));
    await forEachConcurrently(step.tables, REQUESTS_AT_ONCE, (change) => publish(place, change, fence, signal));
    await store.write(layout.marker(step.loadId), formatLoadMarker(place, step, sequence), signal);
  } finally {
    if (await fence.isDone().catch(() => false)) await takeBack(place, step, sequence);
  }
}
