import type { FileStaging, QueryStaging } from '@millrace/core';
import { countRows, type FilePart, type Part, type StagedFilePart, type StagedPart } from '../../packages/manifest.js';
import {
  groupParts,
  linkSql,
  partColumnSql,
  estimatePlainBytes,
  readGroupSql,
  estimateDataSize,
} from '../../packages/part-sql.js';
import { toPipelineError } from '../../run/failure.js';
import type { Session } from '../../run/session.js';
import { NESTED_LINKS, type BufferedTable } from '../../normalize/schema/buffered-tables.js';
import type { PackageFiles } from './package-files.js';
import type { RootOutput } from './root-output.js';

/** For page headers and the footer, which the buffers' size leaves out. */
const SLACK = 1 / 16;

/** Keeps a package within `storageLimit`. When the folder is full, extraction waits while its files move on to the destination's staging. */
export class StorageRoom {
  private hasStagedFiles = false;

  constructor(
    private readonly loadId: string,
    private readonly files: PackageFiles,
    private readonly session: Session,
    /** False when the package is to outlive this call on disk, as under `extract()`. */
    private readonly mayStage: boolean,
  ) {}

  /** Tells whether there is, or now is, room for this many more bytes. */
  async find(bytes: number, outputs: readonly RootOutput[]): Promise<boolean> {
    const { settings, scratch } = this.session;
    if (settings.storageLimit === Infinity) return true;
    const fits = (): boolean => bytes * (1 + SLACK) <= scratch.room;
    await Promise.all(outputs.map((output) => output.settle()));
    if (fits() || !this.mayStage || !this.session.client.staging) return fits();
    for (const output of outputs) await output.moveFiles((table, parts) => this.stage(table, parts));
    return fits();
  }

  /** Staged files come back to this folder to load, so once one has gone, the rest must clear the way. */
  async finish(outputs: readonly RootOutput[]): Promise<void> {
    if (this.hasStagedFiles)
      for (const output of outputs) await output.moveFiles((table, parts) => this.stage(table, parts));
  }

  async make(bytes: number, outputs: readonly RootOutput[]): Promise<void> {
    if (await this.find(bytes, outputs)) return;
    const table = outputs.toSorted((a, b) => b.walk.bufferedBytes - a.walk.bufferedBytes)[0]!.evolution.rootName;
    const cure = this.mayStage
      ? 'Raise "storageLimit".'
      : 'Raise "storageLimit", or use run(), which frees the room as it goes.';
    throw this.session.scratch.exceeded(`The table "${table}"`, bytes, cure);
  }

  private async stage(table: BufferedTable, parts: readonly Part[]): Promise<Part[]> {
    const moved: Part[] = [];
    const staging = this.session.client.staging!;
    try {
      if ('put' in staging)
        for (const part of parts) moved.push('file' in part ? await this.stageFile(staging, part) : part);
      else
        for (const group of groupParts(parts))
          moved.push('file' in group[0]! ? await this.stageRows(staging, table, group as FilePart[]) : group[0]!);
    } catch (error) {
      throw toPipelineError(error, 'DESTINATION_FAILED');
    }
    return moved;
  }

  private async stageFile(staging: FileStaging, part: FilePart): Promise<StagedFilePart> {
    const { file, ...rest } = part;
    const stagedFile = await staging.put(this.loadId, this.files.pathOf(file), this.session.signal);
    this.hasStagedFiles = true;
    await this.files.discard([part]);
    return { ...rest, stagedFile };
  }

  private async stageRows(
    staging: QueryStaging,
    table: BufferedTable,
    group: readonly FilePart[],
  ): Promise<StagedPart> {
    const { columns } = group[0]!;
    const links = NESTED_LINKS.slice(0, table.links.length).map((link, position) =>
      position < 3 ? `${linkSql(group, position as 0 | 1 | 2)} AS ${link}` : link,
    );
    const query = `SELECT ${[...links, ...columns.map(({ name }) => partColumnSql(name))].join(', ')} FROM ${readGroupSql(this.files.folder, group)}`;
    const staged = await staging.putQuery(
      this.loadId,
      { query, ...estimateDataSize(group, columns.length) },
      this.session.signal,
    );
    await this.files.discard(group);
    const total = (bytesOf: (part: FilePart) => number): number => group.reduce((sum, part) => sum + bytesOf(part), 0);
    return {
      staged,
      columns,
      rows: countRows(group),
      files: group.length,
      bytes: total(({ bytes }) => bytes),
      plainBytes: total(estimatePlainBytes),
    };
  }
}
