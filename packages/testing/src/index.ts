export { testPipeline, testRun, type TestPipeline, type TestPipelineOptions, type TestResult } from './test-pipeline.js';
