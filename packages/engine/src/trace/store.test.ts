import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { PackageStore } from '../packages/store.js';
import { listTraces, newRunId, readTrace } from './store.js';

const identity = { name: 'shop', destination: 'somewhere' };

function folderWith(files: Record<string, string>): string {
  const workDir = mkdtempSync(join(tmpdir(), 'millrace-test-'));
  onTestFinished(() => rmSync(workDir, { recursive: true }));
  const folder = join(new PackageStore(workDir, identity).folder, 'traces');
  mkdirSync(folder, { recursive: true });
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  return workDir;
}

test('run ids sort by time, also within a millisecond', () => {
  const start = new Date('2025-03-09T08:15:00.999Z');
  expect([newRunId(start), newRunId(start)]).toEqual(['20250309-081500-999', '20250309-081501-000']);
});

test('only whole traces are listed, oldest first', async () => {
  const workDir = folderWith({
    '20250102-000000-000.json': '',
    '20250101-000000-000.json': '',
    '20250103-000000-000.json.new': '',
    'notes.json': '',
  });
  expect(await listTraces(workDir, identity)).toEqual(['20250101-000000-000', '20250102-000000-000']);
  expect(await listTraces(workDir, { ...identity, name: 'other' })).toEqual([]);
});

test('a newer format, a damaged file and an unknown run are each refused by name', async () => {
  const workDir = folderWith({
    '20250101-000000-000.json': '{"formatVersion":1}',
    '20250102-000000-000.json': '{"formatVersion":2}',
    '20250103-000000-000.json': '{"for',
  });
  expect(await readTrace(workDir, identity, '20250101-000000-000')).toEqual({ formatVersion: 1 });
  await expect(readTrace(workDir, identity, '20250102-000000-000')).rejects.toMatchObject({ code: 'FORMAT_TOO_NEW' });
  await expect(readTrace(workDir, identity, '20250103-000000-000')).rejects.toMatchObject({ code: 'FILE_UNREADABLE' });
  await expect(readTrace(workDir, identity, '../pipeline')).rejects.toThrow('The latest is 20250103-000000-000');
});
