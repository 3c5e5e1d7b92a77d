import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { project, tempFolder } from '../support/project.js';
import { advised, healthy, valueFor } from './support.js';

const MIB = 2 ** 20;

function child(job, env = {}) {
  return promisify(execFile)(process.execPath, [join(import.meta.dirname, 'memory-child.mjs'), JSON.stringify(job)], {
    env: { ...process.env, ...env },
  });
}

test('memory high in extract', async () => {
  const { file, workDir } = project();
  const job = { file, workDir, stage: 'extract', rows: 500_000, settings: { memoryLimit: '320Mi' } };
  await child({ ...job, pageRows: 500_000 });
  const { trace, finding, change } = advised(workDir, 'memory-in-extract');
  expect(finding).toContain('against the memoryLimit of 320 MiB');
  expect(change).toContain('pages of about 1,000 rows');

  await child({ ...job, pageRows: 1000 });
  expect(healthy(workDir).peakMemoryBytes).toBeLessThan(trace.peakMemoryBytes * 0.75);
});

/** A folder stands in for the control group, so the run outgrows its container and lives to tell. */
test('memory high in load', async () => {
  const root = tempFolder();
  writeFileSync(join(root, 'memory.max'), String(400 * MIB));
  const loadUnder = async (memoryLimit) => {
    const { file, workDir } = project();
    const job = {
      file,
      workDir,
      rows: 600_000,
      pageRows: 1000,
      settings: { memoryLimit },
      options: { writeDisposition: 'merge', primaryKey: 'id' },
    };
    for (const stage of ['extract', 'load']) await child({ ...job, stage }, { MILLRACE_CGROUP_ROOT: root });
    return workDir;
  };
  const { trace, finding, change } = advised(await loadUnder('4Gi'), 'memory-in-load');
  expect(finding).toContain("against the container's 400 MiB");

  expect(healthy(await loadUnder(`${valueFor('memoryLimit', change)}Mi`)).peakMemoryBytes).toBeLessThan(
    trace.peakMemoryBytes,
  );
});
