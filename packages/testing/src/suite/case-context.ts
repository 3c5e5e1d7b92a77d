import { quoteName } from '@millrace/columnar';
import {
  describeType,
  type Abilities,
  type Destination,
  type DestinationClient,
  type PipelineError,
} from '@millrace/core';
import { Engine } from '@millrace/engine';
import type { Pipeline, PipelineOptions } from '@millrace/sdk';
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipelineIn } from '../test-pipeline.js';

export type SuiteRow = Record<string, unknown>;

export type ReadRows = (dataset: string, table: string) => Promise<readonly SuiteRow[]>;

/** A case, and the destinations that it is for. */
export interface SuiteCheck {
  readonly name: string;
  readonly isFor?: (abilities: Abilities) => boolean;
  run(context: CaseContext): Promise<void>;
}

export const isInternal = (name: string): boolean => name.startsWith('_mr_');

export const withoutInternalColumns = (row: SuiteRow): SuiteRow =>
  Object.fromEntries(Object.entries(row).filter(([name]) => !isInternal(name)));

export const range = (count: number, from: number = 0): number[] =>
  Array.from({ length: count }, (_, index) => from + index);

export const rowsWithIds = (ids: readonly number[]): { id: number }[] => ids.map((id) => ({ id }));

/** Asserts that a run rejects with a `PipelineError`, and returns that error. */
export async function expectFailure(run: Promise<unknown>): Promise<PipelineError> {
  const failure = await run.then(
    () => undefined,
    (error: unknown) => error as PipelineError,
  );
  assert.equal(
    failure?.name,
    'PipelineError',
    `The run should have failed with a PipelineError, and gave ${failure?.stack}.`,
  );
  return failure;
}

/** A new dataset and working folder for one case. */
export class CaseContext {
  dataset = `suite_${randomBytes(6).toString('hex')}`;
  readonly abilities: Abilities;

  private constructor(
    readonly destination: Destination,
    readonly folder: string,
    private readonly readRows: ReadRows | undefined,
  ) {
    this.abilities = destination.abilities;
  }

  static async with<Result>(
    destination: Destination,
    work: (context: CaseContext) => Promise<Result>,
    readRows?: ReadRows,
  ): Promise<Result> {
    const folder = await mkdtemp(join(tmpdir(), 'millrace-suite-'));
    try {
      return await work(new CaseContext(destination, folder, readRows));
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
  }

  /** Makes a pipeline into the case's dataset. Another `workDir` stands for another machine. */
  pipeline({ workDir = 'work', ...options }: Partial<PipelineOptions> = {}): Pipeline {
    return pipelineIn(join(this.folder, workDir), { ...this.target, ...options });
  }

  read<Result>(work: (client: DestinationClient) => Promise<Result>): Promise<Result> {
    return new Engine({ ...this.target, workDir: join(this.folder, 'reader') }).read(work);
  }

  /** The types of the user's columns, by table, as the destination's own catalog has them. */
  async columns(): Promise<Record<string, Record<string, string>>> {
    const tables = (await this.read((client) => client.describe())).filter(({ name }) => !isInternal(name));
    return Object.fromEntries(
      tables.map(({ name, columns }) => [
        name,
        Object.fromEntries(
          columns.filter((each) => !isInternal(each.name)).map((each) => [each.name, describeType(each)]),
        ),
      ]),
    );
  }

  /** Reads a table's rows with their `_mr_` columns, in the order of their loads and then of the source. */
  async rows(table: string): Promise<SuiteRow[]> {
    const sortKey = (row: SuiteRow): string =>
      `${(row._mr_load_id as string | undefined) ?? ''} ${row._mr_id as string}`;
    const rows = await (this.readRows?.(this.dataset, table) ??
      this.pipeline({ workDir: 'reader' }).query(`SELECT * FROM ${quoteName(table)}`));
    return rows.toSorted((a, b) => (sortKey(a) < sortKey(b) ? -1 : 1));
  }

  async data(table: string): Promise<SuiteRow[]> {
    return (await this.rows(table)).map(withoutInternalColumns);
  }

  async ids(table: string = 't'): Promise<number[]> {
    return (await this.rows(table)).map(({ id }) => id as number).sort((a, b) => a - b);
  }

  private get target(): PipelineOptions {
    return { name: 'suite', destination: this.destination, dataset: this.dataset, progress: false };
  }
}
