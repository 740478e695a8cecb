package report

// ModelDescription is what a compiled model takes, gives and holds.
type ModelDescription struct {
	Model  string `json:"model"`
	Format string `json:"format"`
	Device string `json:"device"`
	// LibTorch is the library that the model was loaded with.
	LibTorch     string        `json:"libtorch,omitzero"`
	TorchVersion string        `json:"torchVersion,omitzero"`
	Inputs       []ModelTensor `json:"inputs"`
	Outputs      []ModelTensor `json:"outputs"`
	// OutputShapes says when the outputs have the shapes that are listed.
	OutputShapes string        `json:"outputShapes,omitzero"`
	Constants    []ModelTensor `json:"constants"`
	// CannotRun says what stands in the way of a run.
	CannotRun string `json:"cannotRun,omitzero"`
}

// ModelTensor is an input, output or constant. What the model does not tell is absent.
type ModelTensor struct {
	Name         string `json:"name"`
	OriginalName string `json:"originalName,omitzero"`
	DType        string `json:"dtype,omitzero"`
	// Shape shows a dynamic dimension as in [1..32]x8.
	Shape string `json:"shape,omitzero"`
	// Unbound constants have no value in the model's file.
	Unbound      bool `json:"unbound,omitzero"`
	FoldingInput bool `json:"foldingInput,omitzero"`
}

// ModelDescriptions are the results of kind ModelDescription.
type ModelDescriptions []ModelDescription

func (ModelDescriptions) kind() string { return "ModelDescription" }

func (models ModelDescriptions) table(bool) table {
	var parts []table
	for _, d := range models {
		facts := [][2]string{{"Model:", d.Model}, {"Format:", d.Format}, {"Device:", d.Device}}
		if d.LibTorch != "" {
			facts = append(facts, [2]string{"libtorch:", joinParts(d.TorchVersion, d.LibTorch)})
		}
		if d.CannotRun != "" {
			facts = append(facts, [2]string{"Cannot run:", d.CannotRun})
		}
		parts = append(parts,
			tableOf(facts, false, []column[[2]string]{{"", 0, func(f [2]string) string { return f[0] }}, {"", 0, func(f [2]string) string { return f[1] }}}),
			tensorTable("Inputs", d.Inputs), tensorTable(joinParts("Outputs", Printable(d.OutputShapes)), d.Outputs), tensorTable("Constants", d.Constants))
	}
	if len(parts) == 0 {
		return table{}
	}
	parts[0].More = parts[1:]
	return parts[0]
}

func tensorTable(title string, tensors []ModelTensor) table {
	t := tableOf(tensors, false, []column[ModelTensor]{
		{"NAME", 0, func(t ModelTensor) string { return t.Name }},
		{"ORIGINAL-NAME", optional, func(t ModelTensor) string { return t.OriginalName }},
		{"TYPE", 0, func(t ModelTensor) string { return t.DType }},
		{"SHAPE", 0, func(t ModelTensor) string { return t.Shape }},
		{"NOTES", optional, func(t ModelTensor) string {
			return joinParts(when(t.Unbound, "needs --weights"), when(t.FoldingInput, "folded"))
		}},
	})
	t.Title = title
	return t
}
