(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(*
 * The model of appendix C of "Pacer: Comprehensive Network Side-Channel Mitigation in the Cloud"
 * (Mehta et al.), under the paper's names. Each place where the text needs a repair is marked.
 * Slips.v shows that Theorem 3 is false without repair 1, 2 or 3.
 *)
From Coq Require Import Arith List Sorted.
Import ListNotations.

Definition time := nat.
Definition flow := nat.

(* QE and QG are sets of (time, payload, flow). Figure 12 compares them without the payloads. *)
Definition events (payload : Type) := list (time * payload * flow).
Definition blank {P} (q : events P) := map (fun '(t, _, f) => (t, f)) q.
Definition alike {P} (a b : events P) := forall x, In x (blank a) <-> In x (blank b).

(* An update is queued at Tu, which is secret, and takes effect at Te. *)
Record entry (E : Type) := { Tu : time; Eu : E; Te : time }.
Arguments Tu {E}. Arguments Eu {E}. Arguments Te {E}.

Definition strip {E} (U : list (entry E)) := map (fun u => (Eu u, Te u)) U.
Definition sorted {E} := StronglySorted (fun a b : entry E => Te a <= Te b).

Fixpoint merge {E} (A : list (entry E)) : list (entry E) -> list (entry E) :=
  match A with
  | [] => fun B => B
  | a :: A' =>
      fix with_a B :=
        match B with
        | [] => A
        | b :: B' => if Te a <=? Te b then a :: merge A' B else b :: with_a B'
        end
  end.

(* All that the paper leaves abstract. A state is a pair of a private and a public component. *)
Record system := {
  payload : Type; priE : Type; pubE : Type; priG : Type; pubG : Type;
  change : Type; profile : Type; prefix : Type; packets : Type;
  flows : list flow;
  epoch : time;
  FE : events payload -> priE * pubE -> time -> events payload * events payload * (priE * pubE);
  (* Repair 4: the rule of Figure 14 forgets to pass Temax. *)
  FG : events payload -> time -> packets -> priG * pubG -> time ->
       events payload * (flow -> list (entry change)) * time * packets * (priG * pubG);
  FuH : profile -> change -> time -> profile;
  FoH : packets -> list prefix -> packets * events payload;
  restrict : profile -> time -> prefix
}.

Section Model.
  Variable S : system.

  Record config := {
    sE : priE S * pubE S;
    sG : priG S * pubG S;
    sH : flow -> profile S;
    QG : events (payload S);
    QuH : flow -> list (entry (change S));
    Temax : time;
    QpH : packets S;
    QE : events (payload S);
    Tg : time
  }.

  (* Repair 1: Figure 15 applies each update to the first profile, and so keeps only the last. *)
  Definition update (P : profile S) (V : list (change S * time)) :=
    fold_left (fun Pout '(e, t) => FuH S Pout e t) V P.

  Definition update_as_printed (P : profile S) (V : list (change S * time)) :=
    fold_left (fun _ '(e, t) => FuH S P e t) V P.

  (*
   * Repair 5: Figure 15's minimum does not exist when every update has come; then all are applied.
   * The prose compares Tu with the epoch's length, where the figure rightly has Tg.
   *)
  Fixpoint split_at (T : time) (U : list (entry (change S))) :=
    match U with
    | u :: U' => if Tu u <=? T then (u :: fst (split_at T U'), snd (split_at T U')) else ([], U)
    | [] => ([], [])
    end.

  Definition env (c : config) :=
    let '(QE', QG'', sE') := FE S (QE c) (sE c) (Tg c) in
    Build_config sE' (sG c) (sH c) (QG c ++ QG'') (QuH c) (Temax c) (QpH c) QE' (Tg c).

  Definition guest (c : config) :=
    let '(QG', Qu'', Temax', Qp', sG') := FG S (QG c) (Temax c) (QpH c) (sG c) (Tg c) in
    Build_config (sE c) sG' (sH c) QG' (fun f => merge (QuH c f) (Qu'' f)) Temax' Qp' (QE c) (Tg c).

  Definition hypace upd (c : config) :=
    let sH' f := upd (sH c f) (strip (fst (split_at (Tg c) (QuH c f)))) in
    let out := FoH S (QpH c) (map (fun f => restrict S (sH' f) (Tg c)) (flows S)) in
    Build_config (sE c) (sG c) sH' (QG c) (fun f => snd (split_at (Tg c) (QuH c f))) (Temax c)
      (fst out) (QE c ++ snd out) (Tg c + epoch S).

  Definition steps upd n := Nat.iter n (fun c => hypace upd (guest (env c))).

  Definition start e g h p T := Build_config e g h [] (fun _ => []) 0 p [] T.

  Definition environment_keeps_secrets (same : priE S * pubE S -> priE S * pubE S -> Prop) :=
    forall Q1 Q2 s1 s2 T Q1' Q2' G1 G2 s1' s2',
      alike Q1 Q2 -> same s1 s2 ->
      FE S Q1 s1 T = (Q1', G1, s1') -> FE S Q2 s2 T = (Q2', G2, s2') ->
      alike Q1' Q2' /\ alike G1 G2 /\ snd s1' = snd s2'.

  (* Repair 2: Figure 13 asks for equal states, but the private parts differ after one reply. *)
  Definition assumption1 := environment_keeps_secrets (fun a b => snd a = snd b).
  Definition assumption1_as_printed := environment_keeps_secrets eq.

  Definition assumption2 :=
    forall Q1 Q2 M1 M2 p1 p2 s1 s2 T Q1' Q2' U1 U2 M1' M2' p1' p2' s1' s2',
      alike Q1 Q2 -> snd s1 = snd s2 ->
      FG S Q1 M1 p1 s1 T = (Q1', U1, M1', p1', s1') ->
      FG S Q2 M2 p2 s2 T = (Q2', U2, M2', p2', s2') ->
      alike Q1' Q2' /\ (forall f, strip (U1 f) = strip (U2 f)) /\ snd s1' = snd s2'.

  (*
   * What holds of a guest's step from Temax to Temax', that queues U for some flow.
   * Repair 7: (2) makes the updates independent of Temax, and (5) puts them after it. Stated for
   * every Temax, the two together let a guest queue nothing. So (3) to (5) speak only of states
   * that satisfy `sane`: any invariant that ties the guest's state to Temax.
   *)
  Variable sane : priG S * pubG S -> time -> Prop.

  Definition guest_ensures (R : time -> time -> list (entry (change S)) -> Prop) :=
    forall Q M p s T Q' U M' p' s' f,
      sane s M -> FG S Q M p s T = (Q', U, M', p', s') -> R M M' (U f).

  Definition guest_stays_sane :=
    forall Q M p s T Q' U M' p' s', sane s M -> FG S Q M p s T = (Q', U, M', p', s') -> sane s' M'.

  Definition assumption3 := guest_ensures (fun _ _ => Forall (fun u => Tu u <= Te u)).
  Definition assumption4 := guest_ensures (fun _ M' => Forall (fun u => Te u <= M')).
  Definition assumption5 := guest_ensures (fun M _ => Forall (fun u => M < Te u)).

  (* Repair 3: (4) bounds only the new updates, so (I2) holds only if Temax never falls. *)
  Definition temax_never_falls := guest_ensures (fun M M' _ => M <= M').

  (* Repair 6: Lemma 2 relies on sorted queues, which the paper notes only in their grammar. *)
  Definition updates_are_sorted := guest_ensures (fun _ _ => sorted).

  Definition assumption6 :=
    forall P e T T', T' < T -> restrict S (FuH S P e T) T' = restrict S P T'.

  Definition assumption7 := forall p1 p2 s, alike (snd (FoH S p1 s)) (snd (FoH S p2 s)).

  Definition assumptions2to7 :=
    assumption2 /\ assumption3 /\ assumption4 /\ assumption5 /\ assumption6 /\ assumption7 /\
    updates_are_sorted /\ guest_stays_sane.

  (* The conclusion of Theorem 3. *)
  Definition secure upd :=
    forall e g1 g2 h p T n,
      snd g1 = snd g2 -> sane g1 0 -> sane g2 0 ->
      snd (sE (steps upd n (start e g1 h p T))) = snd (sE (steps upd n (start e g2 h p T))).
End Model.

Arguments sE {S}. Arguments sG {S}. Arguments sH {S}. Arguments QG {S}. Arguments QuH {S}.
Arguments Temax {S}. Arguments QpH {S}. Arguments QE {S}. Arguments Tg {S}.
