import { buildSuite, type DestinationCase, type DestinationSuiteOptions } from '@millrace/testing';

export { testPipeline, testRun } from '@millrace/testing';

export type {
  DestinationCase,
  DestinationSuiteOptions,
  TestPipeline,
  TestPipelineOptions,
  TestResult,
} from '@millrace/testing';

/** The cases that every destination is held to, chosen by the abilities that it declares. */
export function destinationSuite(options: DestinationSuiteOptions): DestinationCase[] {
  return buildSuite(new URL('../conformance/', import.meta.url), options);
}
