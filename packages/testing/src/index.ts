export {
  testPipeline,
  testRun,
  type TestPipeline,
  type TestPipelineOptions,
  type TestResult,
} from './test-pipeline.js';
export { suiteOf, type DestinationCase, type DestinationSuiteOptions } from './suite/index.js';
