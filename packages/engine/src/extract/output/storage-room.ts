import { PipelineError, splitBudget, type FileStaging, type QueryStaging } from '@millrace/core';
import { NESTED_LINKS, type BufferedTable } from '../../normalize/schema/buffered-tables.js';
import { countRows, type FilePart, type Part, type StagedFilePart, type StagedPart } from '../../packages/manifest.js';
import {
  groupIntoPieces,
  linkSql,
  partColumnSql,
  estimatePlainBytes,
  readGroupSql,
  estimateDataSize,
} from '../../packages/part-sql.js';
import { toPipelineError } from '../../run/failure.js';
import type { Session } from '../../run/session.js';
import type { PackageFiles } from './package-files.js';
import type { RootOutput } from './root-output.js';

/** A file's page headers and footer add about this share to the size of its buffers. */
const FILE_OVERHEAD = 1 / 16;
/** Fewer text columns than this are staged as they are. */
const MIN_PACKED_TEXTS = 8;
const BLOCK_BYTES = 256 << 10;

export type StorageDependencies = Pick<Session, 'settings' | 'scratch' | 'client' | 'signal'>;

/** `groupIntoPieces` puts files only with files, so the first part of a group tells. */
const isFileGroup = (group: readonly Part[]): group is [FilePart, ...FilePart[]] =>
  group[0] !== undefined && 'file' in group[0];

/**
 * Keeps a package within `storageLimit`. When the folder is full, extraction waits while its files move on to the
 * destination's staging.
 */
export class StorageRoom {
  private hasStagedFiles = false;

  constructor(
    private readonly loadId: string,
    private readonly files: PackageFiles,
    private readonly services: StorageDependencies,
    /** False when the package is to outlive this call on disk, as under `extract()`. */
    private readonly mayStage: boolean,
  ) {}

  /** Tells whether there is room for this many more bytes, after staging the outputs' files if need be. */
  async find(bytes: number, outputs: readonly RootOutput[]): Promise<boolean> {
    const { settings, scratch } = this.services;
    if (settings.storageLimit === Infinity) return true;
    const fits = (): boolean => bytes * (1 + FILE_OVERHEAD) <= scratch.room;
    await Promise.all(outputs.map((output) => output.waitForWrites()));
    if (fits()) return true;
    if (this.mayStage) await this.stageAll(outputs);
    return fits();
  }

  /** Like `find`, but throws if there is no room. */
  async make(bytes: number, outputs: readonly RootOutput[]): Promise<void> {
    if (await this.find(bytes, outputs)) return;
    const largest = outputs.reduce((most, each) => (each.walk.bufferedBytes > most.walk.bufferedBytes ? each : most));
    const advice = this.mayStage
      ? 'Raise "storageLimit".'
      : 'Raise "storageLimit", or use run(), which frees the room as it goes.';
    throw this.services.scratch.exceeded(`The table "${largest.evolution.rootName}"`, bytes, advice);
  }

  /** Staged files come back to this folder to load, so once one has gone, the rest must clear the way. */
  async finish(outputs: readonly RootOutput[]): Promise<void> {
    if (this.hasStagedFiles) await this.stageAll(outputs);
  }

  private async stageAll(outputs: readonly RootOutput[]): Promise<void> {
    const { staging } = this.services.client;
    if (!staging) return;
    for (const output of outputs) await output.moveFiles((table, parts) => this.stage(staging, table, parts));
  }

  private async stage(
    staging: FileStaging | QueryStaging,
    table: BufferedTable,
    parts: readonly Part[],
  ): Promise<Part[]> {
    const moved: Part[] = [];
    try {
      if ('put' in staging) {
        for (const part of parts) moved.push('file' in part ? await this.stageFile(staging, part) : part);
      } else {
        for (const group of groupIntoPieces(parts)) {
          if (isFileGroup(group)) moved.push(await this.stageRows(staging, table, group));
          else moved.push(...group);
        }
      }
    } catch (error) {
      throw toPipelineError(error, 'DESTINATION_FAILED');
    }
    return moved;
  }

  private async stageFile(staging: FileStaging, part: FilePart): Promise<StagedFilePart> {
    const { file, ...rest } = part;
    const stagedFile = await staging.put(this.loadId, this.files.resolve(file), this.services.signal);
    this.hasStagedFiles = true;
    await this.files.discard([part]);
    return { ...rest, stagedFile };
  }

  private async stageRows(
    staging: QueryStaging,
    table: BufferedTable,
    group: readonly [FilePart, ...FilePart[]],
  ): Promise<StagedPart> {
    const [{ columns, isHeavy }] = group;
    // The first three links are ids, which each part counts from its own start. The fourth is an index in a list.
    const links = NESTED_LINKS.slice(0, table.links.length).map((link, index) =>
      index < 3 ? `${linkSql(group, index as 0 | 1 | 2)} AS ${link}` : link,
    );
    const size = estimateDataSize(group, columns.length);
    const stage = async (mayPack: boolean): Promise<string> => {
      const { packed, unpack } = packTexts(columns, mayPack);
      const query = `SELECT ${[...links, ...packed].join(', ')} FROM ${readGroupSql(this.files.folder, group)}`;
      return unpack(await staging.putQuery(this.loadId, { query, ...size }, this.services.signal));
    };
    const blockBytes = columns.filter(({ type }) => type === 'text').length * BLOCK_BYTES;
    const packsAtOnce = isHeavy === true || blockBytes > splitBudget(this.services.settings).duckDB / 2;
    const staged = await stage(packsAtOnce).catch((error: unknown) => {
      const hasRunShort = error instanceof PipelineError && error.code === 'LIMIT_EXCEEDED';
      if (packsAtOnce || !hasRunShort) throw error;
      return stage(true);
    });
    await this.files.discard(group);
    return {
      staged,
      columns,
      ...(isHeavy && { isHeavy }),
      rows: countRows(group),
      files: group.length,
      bytes: group.reduce((sum, part) => sum + part.bytes, 0),
      plainBytes: group.reduce((sum, part) => sum + estimatePlainBytes(part), 0),
    };
  }
}

/**
 * DuckDB takes a block for each column that has long text, however few the rows. So the texts of heavy rows, of very
 * many columns, and of any rows that run short of memory, are staged as one list.
 * Gives the columns to stage, and a function from their table to the rows as they were.
 */
function packTexts(
  columns: Part['columns'],
  mayPack: boolean,
): { packed: string[]; unpack: (table: string) => string } {
  const toSql = (some: Part['columns']): string[] => some.map(({ name }) => partColumnSql(name));
  const texts = toSql(columns.filter(({ type }) => type === 'text'));
  if (!mayPack || texts.length < MIN_PACKED_TEXTS) return { packed: toSql(columns), unpack: (table) => table };
  const others = toSql(columns.filter(({ type }) => type !== 'text'));
  const items = texts.map((name, index) => `_mr_texts[${index + 1}] AS ${name}`);
  return {
    packed: [...others, `[${texts.join(', ')}] AS _mr_texts`],
    unpack: (table) => `(SELECT * EXCLUDE (_mr_texts), ${items.join(', ')} FROM ${table})`,
  };
}
