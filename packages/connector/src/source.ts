export { PipelineError } from '@millrace/core';
