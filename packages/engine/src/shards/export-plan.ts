// Decides whether the workers can write a load's final data files, and divides its rows among them.
import { QUARANTINE_TABLE, rootTableName, type ExportTarget } from '@millrace/core';
import { toDestinationWrite, type TableDataDependencies } from '../load/table-data.js';
import { listParts, listWrittenRoots, type Manifest, type PackageWrite, type Part } from '../packages/manifest.js';
import type { LoadPackage } from '../packages/store.js';
import { reconcileWrites } from '../reconcile/reconcile-package.js';
import { withRetries } from '../run/retry.js';
import type { Session } from '../run/session.js';
import type { ExportPlan, ExportTask, Ref, SharedStorage } from './documents.js';

type PlanDependencies = TableDataDependencies & Pick<Session, 'destination' | 'recorder'>;

/** All of a load's tasks start at once, and each adds to the workflow's history. */
const MAX_TASKS = 256;

/** What the `commit` step returns in place of committing, when the workers are to write the data files first. */
export interface PlannedExport {
  readonly exportPlan: Ref<ExportPlan>;
  readonly taskCount: number;
}

/** Whether a write stores all its rows as they are, whatever the other rows and the stored ones hold. */
function isExportable({ schema, disposition, deletions }: PackageWrite): boolean {
  const keepsAllRows = (disposition === 'append' || disposition === 'replace') && !deletions;
  return keepsAllRows && rootTableName(schema) !== QUARANTINE_TABLE;
}

const measurePart = (part: Part): number => ('bytes' in part ? part.bytes : 0);

/** Cuts the parts into runs of about one data file each, so that the table gets no more files than it must. */
function divideParts(writes: readonly PackageWrite[], fileMaxBytes: number): Set<Part>[] {
  const totalBytes = listParts({ writes }).reduce((sum, part) => sum + measurePart(part), 0);
  const groups: Set<Part>[] = [];
  let group = new Set<Part>();
  let groupBytes = 0;
  for (const write of writes) {
    const maxBytes = Math.max(write.fileLimits?.fileMaxBytes ?? fileMaxBytes, totalBytes / MAX_TASKS);
    for (const part of write.parts.flat()) {
      group.add(part);
      groupBytes += measurePart(part);
      if (groupBytes < maxBytes) continue;
      groups.push(group);
      group = new Set();
      groupBytes = 0;
    }
  }
  return group.size > 0 ? [...groups, group] : groups;
}

function buildTask(group: Set<Part>, writes: readonly PackageWrite[], targets: readonly ExportTarget[]): ExportTask {
  const narrowed = writes.map((write) => ({
    ...write,
    parts: write.parts.map((parts) => parts.filter((part) => group.has(part))),
  }));
  const withRows = narrowed.filter(({ parts }) => parts.flat().length > 0);
  const tableNames = new Set(withRows.flatMap(({ schema }) => schema.tables.map(({ name }) => name)));
  return { writes: withRows, targets: targets.filter(({ table }) => tableNames.has(table)) };
}

/** Returns `undefined` if the committing worker must write all the files itself. */
export async function planExport(
  manifest: Manifest,
  draft: LoadPackage,
  session: PlanDependencies,
  storage: SharedStorage,
): Promise<PlannedExport | undefined> {
  const { client, settings, signal } = session;
  const { exporter } = client;
  if (!exporter || listParts({ writes: manifest.writes.filter(isExportable) }).length === 0) return undefined;
  const stored = await withRetries(session, manifest.resource, () => client.readSchemas(listWrittenRoots(manifest)));
  const writes = reconcileWrites(manifest, stored).filter(isExportable);
  const destinationWrites = writes.map((write) => toDestinationWrite(draft, write, session));
  const targets = await withRetries(session, manifest.resource, () => exporter.plan(destinationWrites, signal));
  if (!targets) return undefined;

  const tasks: Ref<ExportTask>[] = [];
  for (const group of divideParts(writes, settings.fileMaxBytes)) {
    tasks.push(await storage.put(buildTask(group, writes, targets)));
  }
  const plan: ExportPlan = { loadId: manifest.loadId, schemas: writes.map(({ schema }) => schema), targets, tasks };
  return { exportPlan: await storage.put(plan), taskCount: tasks.length };
}
