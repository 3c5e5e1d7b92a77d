export { Engine, type EngineOptions, type StageOptions } from './engine.js';
export { createEngine, type EngineData, type EngineResource, type StagedEngine } from './standalone.js';
