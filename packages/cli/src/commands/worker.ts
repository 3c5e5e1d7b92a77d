import { isRecord } from '@millrace/core';
import type { Command } from 'commander';
import { exportOfModule } from '../target/module.js';

interface Workable {
  work(): Promise<void>;
}

const isWorkable = (value: unknown): value is Workable =>
  isRecord(value) && typeof value['work'] === 'function' && typeof value['schedule'] === 'function';

async function worker(path: string): Promise<void> {
  const missing = 'There is no such file. Give a module that has: export default distributedPipeline(…).';
  await (await exportOfModule(path, isWorkable, 'distributed pipeline', missing)).work();
}

export function addWorker(program: Command): void {
  program
    .command('worker')
    .description("take shards of a pipeline's runs from Temporal, until SIGINT or SIGTERM")
    .argument('<module>', 'the file that exports a distributedPipeline()')
    .action(worker);
}
