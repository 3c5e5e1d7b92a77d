export {
  testPipeline,
  testRun,
  type TestPipeline,
  type TestPipelineOptions,
  type TestResult,
} from './test-pipeline.js';
export { buildSuite, type DestinationCase, type DestinationSuiteOptions } from './suite/index.js';
