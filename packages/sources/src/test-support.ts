import {
  createStandaloneContext,
  PipelineError,
  READ_PAGES,
  resolveSettings,
  type BadRow,
  type InternalReadContext,
  type Page,
  type PageSource,
  type SettingOptions,
} from '@millrace/core';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { onTestFinished } from 'vitest';

/** A folder that holds these files until the test ends. */
export function folderOf(files: Record<string, string | Uint8Array> = {}): string {
  const root = mkdtempSync(join(tmpdir(), 'millrace-files-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), content);
  }
  return root;
}

interface ContextSetup extends Partial<Pick<InternalReadContext, 'signal'>> {
  direct?: boolean;
  parallelism?: number;
  warn?: (message: string) => void;
  reject?: (bad: BadRow) => void;
}

function throwBadRow({ position, reason }: BadRow): never {
  throw new PipelineError('BAD_ROW', `${position}: ${reason}`);
}

export function contextOf(setup: ContextSetup = {}, settings: SettingOptions = {}): InternalReadContext {
  const { signal = new AbortController().signal, direct = false, parallelism = 1 } = setup;
  return createStandaloneContext({
    signal,
    settings: resolveSettings(settings),
    hints: { isDirect: direct, parallelism },
    report: { warn: setup.warn ?? (() => {}), badRow: setup.reject ?? throwBadRow },
  });
}

export async function collect<Item>(items: AsyncIterable<Item> | Iterable<Item>): Promise<Item[]> {
  const all: Item[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export const pagesOf = (source: PageSource, context: InternalReadContext = contextOf()): Promise<Page[]> =>
  collect(source[READ_PAGES](context));

/** The rows of every page, taking the row path for pages that are meant for DuckDB. */
export async function rowsIn(source: PageSource, context: InternalReadContext = contextOf()): Promise<unknown[]> {
  const rows: (readonly unknown[])[] = [];
  for await (const page of source[READ_PAGES](context)) {
    if (page.kind === 'arrow') throw new Error('Expected rows, but got an Arrow batch.');
    for await (const each of page.kind === 'rows' ? [page] : page.rows()) rows.push(each.rows);
  }
  return rows.flat();
}
