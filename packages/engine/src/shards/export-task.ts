// A distributed run's `exportRows` step: writes some of a load's rows as the destination's final data files.
import { splitBudget, type ExportedDataFile } from '@millrace/core';
import assert from 'node:assert';
import { toDestinationWrite } from '../load/table-data.js';
import type { Session } from '../run/session.js';
import type { ExportResult, ExportTask, Ref, SharedStorage } from './documents.js';
import { fetchWhatFits } from './fetch-parts.js';
import { withSharedStaging } from './shared-client.js';

export async function runExportTask(
  loadId: string,
  { writes, targets }: ExportTask,
  session: Session,
  storage: SharedStorage,
): Promise<ExportResult['tables']> {
  const { client, store, scratch, settings, signal } = session;
  const { exporter } = client;
  assert(exporter, 'The destination cannot export files on this worker.');
  const draft = await store.create(loadId);
  const reading = { ...session, client: withSharedStaging(storage, client) };
  const tables: ExportResult['tables'][number][] = [];
  for (const fetched of await fetchWhatFits(writes, draft, session, storage)) {
    const write = toDestinationWrite(draft, fetched, reading);
    for (const table of write.tables.filter(({ rowCount }) => rowCount > 0)) {
      const target = targets.find((each) => each.table === table.name);
      assert(target, `The export has no target for the table "${table.name}".`);
      const spillBytes = scratch.room + splitBudget(settings).spill;
      const written = await exporter.write({ loadId, target, write, table, spillBytes, signal });
      const rowCount = written.reduce((sum, file) => sum + file.rowCount, 0);
      const files: Ref<readonly ExportedDataFile[]> = await storage.put(written);
      tables.push({ name: table.name, rowCount, files });
    }
  }
  return tables;
}
