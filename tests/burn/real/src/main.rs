//! The real Burn, for real_burn.py to drive. `Net` mirrors the one in network.py.

use std::{collections::BTreeMap, env, error::Error, path::Path};

use burn::backend::{Autodiff, NdArray};
use burn::lr_scheduler::{LrScheduler, noam::NoamLrSchedulerConfig};
use burn::module::AutodiffModule;
use burn::nn::attention::{MhaInput, MultiHeadAttention, MultiHeadAttentionConfig};
use burn::nn::conv::{Conv1d, Conv1dConfig, Conv2d, Conv2dConfig};
use burn::nn::*;
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::prelude::*;
use burn::record::*;
use burn::tensor::activation::relu;
use burn_store::{BurnpackStore, ModuleSnapshot, ModuleStore, TensorSnapshot};

type Training = Autodiff<NdArray>;
type Full = FullPrecisionSettings;
type Outcome<T = ()> = Result<T, Box<dyn Error>>;

#[derive(Module, Debug)]
struct Net<B: Backend> {
    embed: Embedding<B>,
    attention: MultiHeadAttention<B>,
    layer_norm: LayerNorm<B>,
    square: Linear<B>,
    rms_norm: RmsNorm<B>,
    conv1d: Conv1d<B>,
    batch_norm: BatchNorm<B>,
    conv2d: Conv2d<B>,
    group_norm: GroupNorm<B>,
    prelu: PRelu<B>,
    layers: Vec<Linear<B>>,
    head: Linear<B>,
}

impl<B: Backend> Net<B> {
    fn new() -> Self {
        let device = &Default::default();
        Self {
            embed: EmbeddingConfig::new(10, 4).init(device),
            attention: MultiHeadAttentionConfig::new(4, 2)
                .with_dropout(0.0)
                .init(device),
            layer_norm: LayerNormConfig::new(4).init(device),
            square: LinearConfig::new(4, 4).init(device),
            rms_norm: RmsNormConfig::new(4).init(device),
            conv1d: Conv1dConfig::new(4, 3, 2).init(device),
            batch_norm: BatchNormConfig::new(3).init(device),
            conv2d: Conv2dConfig::new([1, 2], [2, 3]).init(device),
            group_norm: GroupNormConfig::new(1, 2).init(device),
            prelu: PReluConfig::new().init(device),
            layers: vec![
                LinearConfig::new(8, 5).init(device),
                LinearConfig::new(5, 6).init(device),
            ],
            head: LinearConfig::new(6, 3).with_bias(false).init(device),
        }
    }

    fn forward(&self) -> Tensor<B, 2> {
        let tokens = Tensor::from_ints([[1, 4, 2, 8, 5], [7, 0, 9, 3, 6]], &Default::default());
        let x = self.embed.forward(tokens);
        let x = x.clone() + self.attention.forward(MhaInput::self_attn(x)).context;
        let x = self.square.forward(self.layer_norm.forward(x));
        let x = self
            .conv1d
            .forward(self.rms_norm.forward(x).swap_dims(1, 2));
        let x = self
            .conv2d
            .forward(self.batch_norm.forward(x).unsqueeze_dim(1));
        let x: Tensor<B, 2> = self.prelu.forward(self.group_norm.forward(x)).flatten(1, 3);
        let x = self.layers[1].forward(relu(self.layers[0].forward(x)));
        self.head.forward(x)
    }
}

fn load_record<R: Record<Training>>(path: &str) -> Outcome<R> {
    // A recorder puts its whole extension in place of the last one.
    let stem = Path::new(path.trim_end_matches(".gz")).to_path_buf();
    let device = &Default::default();
    Ok(match path.split_once('.').map(|parts| parts.1) {
        Some("mpk") => NamedMpkFileRecorder::<Full>::new().load(stem, device)?,
        Some("mpk.gz") => NamedMpkGzFileRecorder::<Full>::new().load(stem, device)?,
        Some("json") => PrettyJsonFileRecorder::<Full>::new().load(stem, device)?,
        _ => JsonGzFileRecorder::<Full>::new().load(stem, device)?,
    })
}

fn load_net(path: &str) -> Outcome<Net<Training>> {
    Ok(Net::new().load_record(load_record(path)?))
}

fn train(net: Net<Training>, adam: &mut impl Optimizer<Net<Training>, Training>) -> Net<Training> {
    let gradients = GradientsParams::from_grads(net.forward().square().sum().backward(), &net);
    adam.step(0.05, net, gradients)
}

fn report(net: &Net<Training>, parameters: Vec<TensorSnapshot>) {
    let outputs: Vec<f32> = net.valid().forward().into_data().iter().collect();
    let ids: BTreeMap<String, String> = parameters
        .iter()
        .map(|tensor| (tensor.full_path(), tensor.tensor_id.unwrap().serialize()))
        .collect();
    println!("{{\"outputs\": {outputs:?}, \"ids\": {ids:?}}}");
}

fn report_net(net: &Net<Training>) {
    report(net, net.collect(None, None, false));
}

// Burn 0.21 reads a Burnpack's ids but, unlike 0.22, does not give them to the module.
fn run_burnpack(path: &str) -> Outcome {
    let mut net = Net::new();
    let mut store = BurnpackStore::from_file(path);
    let applied = net.load_from(&mut store)?;
    assert!(applied.unused.is_empty(), "unused: {:?}", applied.unused);
    report(&net, store.get_all_snapshots()?.values().cloned().collect());
    Ok(())
}

fn write() -> Outcome {
    let mut adam = AdamConfig::new().init();
    let net = train(train(Net::new(), &mut adam), &mut adam);
    let mut scheduler = NoamLrSchedulerConfig::new(0.1).init()?;
    scheduler.step();
    scheduler.step();

    let plain = NamedMpkFileRecorder::<Full>::new();
    plain.record(adam.to_record(), "optim".into())?;
    Recorder::<Training>::record(
        &plain,
        scheduler.to_record::<Training>(),
        "scheduler".into(),
    )?;
    net.clone().save_file("model", &plain)?;
    net.clone()
        .save_file("model", &NamedMpkGzFileRecorder::<Full>::new())?;
    net.clone()
        .save_file("model", &PrettyJsonFileRecorder::<Full>::new())?;
    net.clone()
        .save_file("model", &JsonGzFileRecorder::<Full>::new())?;
    net.clone()
        .save_file("model", &BinGzFileRecorder::<Full>::new())?;
    net.save_into(&mut BurnpackStore::from_file("model.bpk"))?;
    report_net(&net);
    Ok(())
}

fn main() -> Outcome {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["write"] => write()?,
        ["run", model] if model.ends_with(".bpk") => run_burnpack(model)?,
        ["run", model] => report_net(&load_net(model)?),
        ["resume", model, optimizer] => {
            let mut adam = AdamConfig::new()
                .init()
                .load_record(load_record(optimizer)?);
            report_net(&train(load_net(model)?, &mut adam));
        }
        ["scheduler", path] => println!("{}", load_record::<usize>(path)?),
        // All its fields are optional, so it would take any map at all.
        ["group-norm", path] => drop(load_record::<GroupNormRecord<Training>>(path)?),
        _ => return Err("unknown command".into()),
    }
    Ok(())
}
