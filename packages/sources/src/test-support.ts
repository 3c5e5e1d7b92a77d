import {
  PipelineError,
  READ_PAGES,
  resolveSettings,
  type BadRow,
  type Page,
  type PageSource,
  type ReadContext,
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

export function contextOf(overrides: Partial<ReadContext> = {}, settings: SettingOptions = {}): ReadContext {
  const reject = ({ position, reason }: BadRow): never => {
    throw new PipelineError('BAD_ROW', `${position}: ${reason}`);
  };
  const { signal } = new AbortController();
  return {
    signal,
    settings: resolveSettings(settings),
    direct: false,
    parallelism: 1,
    warn: () => {},
    reject,
    knownType: () => undefined,
    ...overrides,
  };
}

export async function collect<Item>(items: AsyncIterable<Item> | Iterable<Item>): Promise<Item[]> {
  const all: Item[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export const pagesOf = (source: PageSource, context: ReadContext = contextOf()): Promise<Page[]> =>
  collect(source[READ_PAGES](context));

/** The rows of every page, taking the row path for pages that are meant for DuckDB. */
export async function rowsIn(source: PageSource, context: ReadContext = contextOf()): Promise<unknown[]> {
  const rows: (readonly unknown[])[] = [];
  for await (const page of source[READ_PAGES](context)) {
    if (page.kind === 'arrow') throw new Error('Expected rows, but got an Arrow batch.');
    for await (const each of page.kind === 'rows' ? [page] : page.rows()) rows.push(each.rows);
  }
  return rows.flat();
}
