import { isRecord } from '@millrace/core';
import type { Command } from 'commander';
import { importExport } from '../target/module.js';

/** What this command needs of a `distributedPipeline()`. */
interface WorkerPipeline {
  work(): Promise<void>;
}

const isDistributedPipeline = (value: unknown): value is WorkerPipeline =>
  isRecord(value) && typeof value['work'] === 'function' && typeof value['schedule'] === 'function';

async function worker(path: string): Promise<void> {
  const noFileMessage = 'There is no such file. Give a module that has: export default distributedPipeline(…).';
  const pipeline = await importExport(path, isDistributedPipeline, 'distributed pipeline', noFileMessage);
  await pipeline.work();
}

export function addWorker(program: Command): void {
  program
    .command('worker')
    .description("take shards of a pipeline's runs from Temporal, until SIGINT or SIGTERM")
    .argument('<module>', 'the file that exports a distributedPipeline()')
    .action(worker);
}
