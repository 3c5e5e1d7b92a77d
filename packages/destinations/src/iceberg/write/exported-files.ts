// Data files that several processes write ahead of their load's commit. Each process plans the table's layout for
// itself, and the files count only if all of them, and the commit, arrive at the same one.
import type { TableExporter } from '@millrace/connector/stepwise/file-export';
import {
  PipelineError,
  type ExportedDataFile,
  type ExportRequest,
  type ExportTarget,
  type Settings,
  type TableData,
  type Write,
} from '@millrace/core';
import { createHash } from 'node:crypto';
import { deserialize, serialize } from 'node:v8';
import { deflateSync, inflateSync } from 'node:zlib';
import { toNotedTable, type Attempts, type NotedTable } from '../attempts.js';
import { parseLocation } from '../catalog/table-files.js';
import type { DatasetFolder } from '../dataset-folder.js';
import type { ContentFile } from '../format/manifest-schemas.js';
import { checkVersion, getLocation, getSchema, getSortOrder, getSpec, type TableMetadata } from '../format/metadata.js';
import type { IcebergTable, Namespace } from '../namespace.js';
import { writeRows } from './data-files.js';
import { newSnapshotId, SnapshotDraft } from './draft.js';
import { withJob } from './job.js';
import { planWriteLayout, type PlannedLayout } from './table-layout.js';

/** What an `ExportTarget` has as its `layout`. */
interface ExportLayout {
  readonly noted: NotedTable;
  readonly fingerprint: string;
  /** The metadata of a table that does not exist yet. Staging it again might give it another location. */
  readonly staged?: TableMetadata;
}

const parseLayout = ({ layout }: ExportTarget): ExportLayout => JSON.parse(layout) as ExportLayout;

/** A hash of all that decides where a table's data files go, and what they hold. */
function fingerprintLayout({ metadata, mappings }: PlannedLayout): string {
  const identity = [metadata['table-uuid'], getLocation(metadata)];
  const layout = [getSchema(metadata).fields, getSpec(metadata), getSortOrder(metadata), mappings];
  return createHash('sha256')
    .update(JSON.stringify([identity, layout]))
    .digest('hex');
}

/** A file's statistics have 64-bit integers and bytes, which JSON cannot hold. */
function describeFile(file: ContentFile): ExportedDataFile {
  return { rowCount: Number(file.record_count), description: deflateSync(serialize(file)).toString('base64') };
}

function parseFile({ description }: ExportedDataFile): ContentFile {
  return deserialize(inflateSync(Buffer.from(description, 'base64'))) as ContentFile;
}

/** Loads the target's table as it is now. If there is none, it gives the one that was staged for the target. */
export async function loadTargetTable(namespace: Namespace, target: ExportTarget): Promise<IcebergTable | undefined> {
  const { noted, staged } = parseLayout(target);
  const table = await namespace.load(noted.name, noted.catalogName);
  return table ?? (staged && namespace.resumeStaged(noted.name, noted.catalogName, staged));
}

/** Adds a table's exported files to its draft. Returns false if it has none, or if the table has changed since. */
export async function adoptExportedFiles(draft: SnapshotDraft, { exported }: TableData): Promise<boolean> {
  if (!exported || parseLayout(exported.target).fingerprint !== fingerprintLayout(draft.layout)) return false;
  for await (const file of exported.files()) await draft.add(parseFile(file), draft.metadata['default-spec-id']);
  return true;
}

export class IcebergExporter implements TableExporter {
  constructor(
    private readonly namespace: Namespace,
    private readonly datasetFolder: DatasetFolder,
    private readonly attempts: Attempts,
    private readonly settings: Settings,
  ) {}

  async plan(attemptId: string, writes: readonly Write[], signal: AbortSignal): Promise<ExportTarget[] | undefined> {
    await this.datasetFolder.ensureTable();
    const layouts: ExportLayout[] = [];
    for (const write of writes) {
      for (const data of write.tables.filter(({ rowCount }) => rowCount > 0)) {
        layouts.push(await this.planTable(write, data));
      }
    }
    const notedTables = layouts.map(({ noted }) => noted);
    // A path may name another disk on each machine.
    if (notedTables.some(({ location }) => parseLocation(`${location}/`).scheme === 'file')) return undefined;
    await this.attempts.writeNote(attemptId, notedTables, signal);
    return layouts.map((layout) => ({ attemptId, table: layout.noted.name, layout: JSON.stringify(layout) }));
  }

  async write({ target, write, table: data, spillBytes, signal }: ExportRequest): Promise<ExportedDataFile[]> {
    const table = await loadTargetTable(this.namespace, target);
    const layout = table && planWriteLayout(table, write, data);
    if (!table || !layout || fingerprintLayout(layout) !== parseLayout(target).fingerprint) {
      throw new PipelineError('SCHEMA_CONFLICT', `The Iceberg table "${data.name}" was changed during the load.`);
    }
    const settings = { ...this.settings, ...write.fileLimits };
    const files: ExportedDataFile[] = [];
    await withJob(data.name, { attemptId: target.attemptId, settings, spillBytes, signal }, (job) => {
      const draft = new SnapshotDraft(table, layout, job, newSnapshotId());
      return writeRows(draft, data, layout.mappings, { takeFile: (file) => void files.push(describeFile(file)) });
    });
    return files;
  }

  announceAgain(target: ExportTarget): Promise<void> {
    return this.attempts.writeNote(target.attemptId, [parseLayout(target).noted]);
  }

  private async planTable(write: Write, data: TableData): Promise<ExportLayout> {
    const table = await this.namespace.loadOrStage(data.name);
    checkVersion(table.name, table.metadata);
    return {
      noted: toNotedTable(table),
      fingerprint: fingerprintLayout(planWriteLayout(table, write, data)),
      staged: table.metadataLocation === undefined ? table.metadata : undefined,
    };
  }
}
