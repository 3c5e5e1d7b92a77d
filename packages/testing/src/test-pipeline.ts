import { checkOptions, rules, SETTING_RULES, type RunReport, type SettingOptions } from '@millrace/core';
import { duckdb } from '@millrace/destinations';
import { Engine } from '@millrace/engine';
import { pipeline, type Pipeline, type PipelineOptions, type Runnable, type RunOptionsFor } from '@millrace/sdk';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { readTables, type TestTables } from './read-tables.js';

/** A pipeline's settings, bar those that a test pipeline decides. */
export interface TestPipelineOptions extends Omit<SettingOptions, 'workDir' | 'progress'> {
  /** Keeps the `_mr_` columns in the rows, such as `_mr_parent_id` and `_mr_valid_to`. */
  internalColumns?: boolean;
}

/** The tables as they stand after a run, and the report of that run. */
export interface TestResult extends TestTables {
  readonly report: RunReport;
}

/** A pipeline whose tables, cursors and state last from run to run, in memory. It needs no closing. */
export interface TestPipeline extends Pick<Pipeline, 'query'> {
  /** Takes what a pipeline's `run` takes, and rejects as that does. */
  run<Input extends Runnable, Text extends string = ''>(
    input: Input,
    options?: RunOptionsFor<Input, Text>,
  ): Promise<TestResult>;
}

/** The environment wins over options, but a test must not write into the working folder of real runs. */
export function pipelineIn(workDir: string, options: PipelineOptions): Pipeline {
  const outer = process.env.MILLRACE_WORK_DIR;
  delete process.env.MILLRACE_WORK_DIR;
  try {
    return pipeline({ ...options, workDir });
  } finally {
    if (outer !== undefined) process.env.MILLRACE_WORK_DIR = outer;
  }
}

/** Makes a silent pipeline into a database of its own in memory, to run several times. */
export function testPipeline(options: TestPipelineOptions = {}): TestPipeline {
  const { workDir: _workDir, progress: _progress, ...allowed } = SETTING_RULES;
  checkOptions('testPipeline()', options, { ...allowed, internalColumns: rules.flag });
  const { internalColumns = false, ...settings } = options;
  const shared: PipelineOptions = { ...settings, name: 'test', destination: duckdb(':memory:'), progress: false };
  const reader = new Engine(shared);
  return {
    async run(input, runOptions) {
      // Until the run reads it, a rejection would count as unhandled.
      if (input instanceof Promise) input.catch(() => undefined);
      const workDir = await mkdtemp(join(tmpdir(), 'millrace-testing-'));
      try {
        const report = await pipelineIn(workDir, shared).run(input, runOptions);
        return { ...(await reader.read((client) => readTables(client, internalColumns))), report };
      } finally {
        await rm(workDir, { recursive: true, force: true });
      }
    },
    query: async (sql, params) => reader.query(sql, params),
  };
}

/** Runs sources or data once, into a new database in memory. */
export const testRun: TestPipeline['run'] = async (input, options) => testPipeline().run(input, options);
