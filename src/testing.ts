export { testPipeline, testRun } from '@millrace/testing';

export type { TestPipeline, TestPipelineOptions, TestResult } from '@millrace/testing';
